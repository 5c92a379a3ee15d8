from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """Other people's nets and real images, which the project may not hold a copy of."""
    if not (SHARED / "caffe" / "zoo").is_dir():
        pytest.skip("needs the folder ../shared with the model zoo and the real images")
    return SHARED
