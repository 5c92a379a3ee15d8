from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"
# The quick tests leave out these files, and every test that trains a net or needs ../shared.
SLOW_FILES = {
    "test_bench",
    "test_mutated_files",
    "test_random_nets",
    "test_random_tuned_nets",
    "test_toy_family",
    "test_train",
    "test_zoom",
}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.stem in SLOW_FILES or {"trained", "shared"} & set(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session")
def shared():
    """Other people's nets and real images, which the project may not hold a copy of."""
    if not (SHARED / "caffe" / "zoo").is_dir():
        pytest.skip("needs the folder ../shared with the model zoo and the real images")
    return SHARED
