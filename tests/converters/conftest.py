import pytest
import torch

from converters import Net
from converters.layers.registry import LAYER_TYPES


@pytest.fixture
def write(tmp_path):
    """Writes texts as one file, and gives its path."""

    def write_file(*texts, name="net.prototxt"):
        (tmp_path / name).write_text("".join(texts), encoding="utf-8")
        return tmp_path / name

    return write_file


@pytest.fixture
def make_net(write):
    torch.manual_seed(0)
    return lambda *texts, **options: Net(write(*texts), **options)


@pytest.fixture
def own_registry():
    """Forgets the layer types that a test registers."""
    before = dict(LAYER_TYPES)
    yield
    LAYER_TYPES.clear()
    LAYER_TYPES.update(before)


@pytest.fixture
def close():
    """Asserts agreement to within a share of the largest expected magnitude."""

    def check(actual, expected, tolerance=1e-4):
        expected = expected.detach().cpu().float()
        scale = float(expected.abs().max()) if expected.numel() else 0
        torch.testing.assert_close(actual.detach().cpu().float(), expected, rtol=0, atol=tolerance * scale + 1e-9)

    return check
