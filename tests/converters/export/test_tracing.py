"""Functions of tensors, as users' layers hold them, traced to ONNX."""

import onnx
import pytest
import torch
from torch.nn import functional

from converters.export import tracing
from tests.converters.support import assert_matches, run_onnx

LSTM = torch.nn.LSTM(6, 3, batch_first=True)
CONSTANT = torch.linspace(-1, 1, 4 * 4 * 9).reshape(4, 4, 3, 3)


def in_place(x):
    total = torch.ones(5, 6)
    total += x[0, 0]
    total *= 2
    return total.relu_()


def assigned(x):
    y = x.clone()
    y[:, :2] = y[:, 2:] * 3
    y[..., 0] += 1
    return y


WITH_RULES = {
    "arithmetic": lambda x: (1 - x) / (2 + x.abs()) ** 2 + 3 / (x * x + 1) - 2**x,
    "sizes": lambda x: x.view(x.size(0), x.shape[1] // 2, -1).sum(dim=-1) / x.numel() + -x.shape[2] // 4,
    "indexing": lambda x: x[:, None, -1, ..., 1::2] + x[:, torch.tensor([2]), :, -3:],
    "masks": lambda x: torch.where((x > 0) & ~(x >= 1), x, 0.5).masked_fill(x != x.clamp(min=-1), 7),
    "axes": lambda x: torch.stack(x.transpose(1, -1).movedim(2, 1).unbind(1), -1).flatten(1, 2).flip(1),
    "padding": lambda x: functional.pad(x, (1, 2, 0, -1), value=3),
    "transposed": lambda x: functional.conv_transpose2d(x, CONSTANT, None, 2, 1, 1, 1, 1),
    "expanding": lambda x: x.mean((2, 3), keepdim=True).expand(-1, -1, 2, x.shape[3]),
    "in place": in_place,
    "a window from a shape": lambda x: functional.avg_pool2d(x, x.shape[2:]).reshape(-1, x.shape[1:2].numel()),
    "filling": lambda x: x.data.chunk(2, 1)[1] + torch.full((x.shape[0], 1, 1, 1), 2.0) * x.new_ones(x.shape[3]),
}
WITHOUT_RULES = {
    "functions": lambda x: functional.gelu(x).cumsum(1) + torch.add(x, x, alpha=2),
    "options": lambda x: functional.pad(x, (1, 1, 1, 1), "reflect").max() + functional.conv2d(x, CONSTANT, padding=1),
    "assignment": assigned,
    "fixed sizes": lambda x: LSTM(x[:, 0] % 0.7)[0].detach(),
}


def assert_traces(function):
    torch.manual_seed(0)
    model = tracing.trace(lambda x: {"y": function(x)}, {"x": torch.randn(2, 4, 5, 6)}, {"x": {0: "batch"}})
    onnx.checker.check_model(model, full_check=True)
    x = torch.randn(3, 4, 5, 6)
    assert_matches(run_onnx(model.SerializeToString(), {"x": x})["y"], function(x))


@pytest.mark.parametrize("name", WITH_RULES)
def test_common_functions_need_no_other_exporter(name, monkeypatch):
    monkeypatch.delattr(tracing, "_export_call")
    assert_traces(WITH_RULES[name])


@pytest.mark.parametrize("name", WITHOUT_RULES)
def test_other_calls_go_to_torchs_exporter(name):
    if name in ("assignment", "fixed sizes") and torch.__version__ < "2.13":
        pytest.skip("the exporter of torch 2.11 fails on this assignment, and on nn.LSTM")
    assert_traces(WITHOUT_RULES[name])


def test_a_branch_on_values_is_refused():
    with pytest.raises(ValueError, match="reads the values"):
        tracing.trace(lambda x: {"y": x if x.sum() > 0 else -x}, {"x": torch.ones(2)})
