"""The GPU's code. It runs on a GPU where there is one, and otherwise on the CPU with stand-ins for CUDA's graphs."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from functorch.compile import make_boxed_func
from torch._dynamo.backends.common import aot_autograd
from torch.utils._python_dispatch import TorchDispatchMode

from converters import CaffeError, Net, Solver
from converters.fast import training
from converters.fast.cpu.kernels.matching import match_boxes
from converters.fast.cuda import replay
from converters.fast.cuda.static_loss import HostMatchedLoss, StaticMultiBoxLoss
from converters.fast.inference import TunedNet
from converters.fast.passes.fusion import Convolution
from converters.layers.boxes import pairwise_iou
from converters.layers.matching import match_priors, pad_labels
from converters.layers.multibox_loss import MultiBoxLoss
from converters.net import true_float32

RECORDINGS = Path(__file__).parents[1] / "recordings"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
pytestmark = pytest.mark.filterwarnings("error:the GPU's tuned path")


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    def capture(run, inputs):
        outputs = [y.clone() for y in run(*inputs)]
        return lambda: torch._foreach_copy_(outputs, run(*inputs)), outputs

    if DEVICE == "cpu":
        monkeypatch.setattr(replay, "capture_graph", capture)
        # One whole graph also proves that nothing in it reads a value on the host.
        monkeypatch.setattr(training, "compiler_options", lambda *_, **__: {"backend": "eager", "fullgraph": True})


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_replayed_inference(trunk, close, dtype, tolerance):
    images = [torch.randn(1, 3, *size) for size in [(21, 18), (12, 30)] * 4 + [(9, 9)]]
    expected = [trunk(data=x) for x in images]
    tuned = TunedNet(trunk.to(DEVICE), dtype, graphs=True)
    results = [tuned(data=x) for x in images]  # kept over later replays
    for result, outputs in zip(results, expected, strict=True):
        for name, value in outputs.items():
            close(result[name], value, tolerance)
    (step,) = tuned.program.steps
    assert len(step.operation.graphs) == 2


def test_compiled_refinedet_follows_caffe(close):
    solver, inputs = refinedet(device=DEVICE, tuned=True, precision="float32")
    expected = torch.tensor(np.load(RECORDINGS / "solver_refinedet/outputs.npz")["loss"])
    close(torch.tensor([solver.step(**inputs) for _ in expected]), expected, 1e-3)
    assert solver.objective.model.tuned.on_host == {"label"}


def test_compiled_bfloat16_steps(make_solver):
    exact, tuned = make_solver(), make_solver(device=DEVICE, tuned=True, precision="bfloat16")
    for x in torch.randn(4, 2, 3, 21, 18):
        assert tuned.step(data=x) == pytest.approx(exact.step(data=x), rel=0.05)


def refinedet(**options):
    folder = RECORDINGS / "solver_refinedet"
    solver = Solver(folder / "solver.prototxt", folder / "weights.caffemodel", **options)
    return solver, dict(np.load(folder / "inputs.npz"))


def crowd(count, images):
    """Label rows of tiny boxes in one corner, where all want the same few priors."""
    rng = np.random.default_rng(count)
    starts, rows = rng.uniform(0.1, 0.3, (count, 2)), np.zeros((count, 8), np.float32)
    rows[:, 0], rows[:, 1] = np.arange(count) * images // count, 1
    rows[:, 3:7] = np.hstack([starts, starts + rng.uniform(0.01, 0.05, (count, 2))])
    return rows[None, None]


@pytest.mark.parametrize("threshold", [0.5, None])
@pytest.mark.parametrize("count", [2, 300, 1000])
def test_the_host_matches_every_box_of_a_crowd_as_the_plain_layer_does(count, threshold):
    boxes, _ = pad_labels(torch.from_numpy(crowd(count, 2)), 3, True)  # the last image has none
    cells = torch.cartesian_prod(*[torch.arange(23) / 32] * 2)
    priors = torch.cat([torch.cat([cells - half, cells + half], 1) for half in (1 / 8, 1 / 4, 1 / 2)])  # full of ties
    for anchors in (priors, priors + torch.rand(3, len(priors), 4) / 64):
        found = match_boxes(boxes, anchors, threshold)
        torch.testing.assert_close(found, match_priors(pairwise_iou(boxes, anchors), threshold), rtol=0, atol=0)
        assert sum(len(row[row >= 0].unique()) for row in found[0]) == count


def test_crowded_labels_match_as_on_the_cpu_and_compile_nothing_new():
    (plain, inputs), (tuned, _) = refinedet(), refinedet(device=DEVICE, tuned=True, precision="float32")
    tuned.step(**inputs)
    for count in (3, 70, 300, 1000):
        plain.net.load_state_dict(tuned.net.state_dict())
        inputs["label"] = crowd(count, len(inputs["data"]))
        with torch.compiler.set_stance("fail_on_recompile"):
            assert tuned.step(**inputs) == pytest.approx(plain.step(**inputs), rel=1e-5)


def use_backend(monkeypatch, forward=None, backward=None):
    """Compile training with these stand-ins for the code generator, each from a graph to a function."""
    compilers = {"fw_compiler": forward or (lambda graph: graph), "bw_compiler": backward or (lambda graph: graph)}
    backend = aot_autograd(**{key: lambda graph, _, f=f: make_boxed_func(f(graph)) for key, f in compilers.items()})
    monkeypatch.setattr(training, "compiler_options", lambda *_: {"backend": backend})


def no_compiler(graph):
    raise RuntimeError("no compiler here")


def doubled(graph):
    return lambda *inputs: [None if y is None else 2 * y for y in graph(*inputs)]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"forward": no_compiler}, r"failed \(no compiler here\)"),
        ({"backward": no_compiler}, r"failed \(no compiler here\)"),
        ({"backward": doubled}, r"disagrees with the plain one \(the gradient is off by \d+"),
    ],
)
def test_a_faulty_compiler_gives_way_to_the_plain_solver(make_solver, monkeypatch, fault, message):
    use_backend(monkeypatch, **fault)
    exact, tuned = make_solver("", device=DEVICE), make_solver("", device=DEVICE, tuned=True, precision="bfloat16")
    with pytest.warns(UserWarning, match=message) as caught:
        for x in torch.randn(2, 2, 3, 21, 18):
            assert tuned.step(data=x) == pytest.approx(exact.step(data=x), rel=1e-4)
    assert len(caught) == 1 and (tuned.tuned, tuned.precision) == (False, "float32")
    for ours, theirs in zip(tuned.blobs, exact.blobs, strict=True):  # BatchNorm has seen each batch once
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


def test_dropout_and_bad_input_do_not_end_the_tuned_path(tmp_path):
    (tmp_path / "solver.prototxt").write_text(
        """base_lr: 0.01 lr_policy: "fixed" net_param { input: "data" input_shape { dim: [2, 3] }
        layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
                inner_product_param { num_output: 4 weight_filler { type: "gaussian" } } }
        layer { name: "drop" type: "Dropout" bottom: "fc" top: "drop" }
        layer { name: "loss" type: "Reduction" bottom: "drop" top: "loss" loss_weight: 1 } }"""
    )
    solver = Solver(tmp_path / "solver.prototxt", device=DEVICE, tuned=True, precision="float32")
    solver.step(data=torch.ones(2, 3))
    with pytest.raises(CaffeError, match="layer 'fc'"):
        solver.step(data=torch.ones(2, 5))
    solver.step(data=torch.ones(2, 3))
    assert solver.tuned


@pytest.mark.parametrize("fault", ["kernel", "replay", "capture"])
def test_faulty_inference_gives_way_to_the_plain_net(trunk, monkeypatch, close, fault):
    def capture(run, inputs):
        if fault == "capture":
            raise RuntimeError("operation not permitted when stream is capturing")
        return lambda: None, [torch.zeros_like(y) for y in run(*inputs)]

    monkeypatch.setattr(replay, "capture_graph", capture)
    if fault == "kernel":
        convolve = Convolution.convolve
        monkeypatch.setattr(Convolution, "convolve", lambda *arguments: convolve(*arguments).roll(1, -1))
    tuned = TunedNet(trunk.to(DEVICE), torch.float32, graphs=True)
    with pytest.warns(UserWarning, match="is capturing" if fault == "capture" else "is off by") as caught:
        for x in torch.randn(5, 1, 3, 21, 18):
            result, expected = tuned(data=x), trunk(data=x)
            assert result.keys() == expected.keys()
            for name, value in expected.items():
                close(result[name], value, 1e-4)
    assert len(caught) == 1


def test_tensorfloat_is_off_for_as_long_as_any_thread_needs_it(request):
    def settings():
        cudnn = torch.backends.cudnn
        return cudnn.allow_tf32, cudnn.conv.fp32_precision == "tf32", torch.backends.cuda.matmul.fp32_precision

    torch.backends.cuda.matmul.fp32_precision = "tf32"
    request.addfinalizer(lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "none"))
    first, second = (true_float32(torch.device("cuda")) for _ in range(2))
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert settings() == (False, False, "ieee")
    assert settings() == (True, True, "tf32")


def test_every_path_computes_without_tensorfloat(trunk, make_solver, monkeypatch):
    for module in ("net.net", "solver.solver", "fast.cuda.checked"):
        monkeypatch.setattr(f"converters.{module}.true_float32", lambda _: true_float32(torch.device("cuda")))
    seen = []

    class Convolutions(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if "convolution" in operator.name():
                seen.append((operator.name(), torch.backends.cudnn.allow_tf32))
            return operator(*args, **kwargs or {})

    x, tuned, solver = torch.randn(2, 3, 21, 18), TunedNet(trunk, torch.float32, graphs=True), make_solver()
    with Convolutions():
        trunk(data=x), trunk.run({"data": x}, ["pool"]), tuned(data=x), solver.step(data=x)
    assert set(seen) == {("aten::convolution", False), ("aten::convolution_backward", False)}


@pytest.mark.parametrize("name", sorted(folder.name for folder in RECORDINGS.glob("mbl_*")))
def test_static_loss_is_the_plain_one(name, close):
    net = Net(RECORDINGS / name / "net.prototxt", phase="TRAIN")
    inputs = dict(np.load(RECORDINGS / name / "inputs.npz"))
    nodes = [node for node in net.nodes if isinstance(node.module, MultiBoxLoss)]
    assert nodes
    for node in nodes:
        loc, conf, priors, labels, *arm = (blob.detach() for blob in net.run(inputs, node.bottoms).values())
        learned = [loc.requires_grad_(), conf.requires_grad_()]
        expected = node.module(*learned, priors, labels, *arm)
        if node.module.ignore_cross_boundary:
            pytest.skip("this loss stays the plain one")
        static = HostMatchedLoss(node.module, match_boxes, StaticMultiBoxLoss(**asdict(node.module)))
        loss = static(*(x.to(DEVICE) for x in (*learned, priors, labels, *arm)))
        close(loss, expected, 1e-5)
        for pair in zip(torch.autograd.grad(loss, learned), torch.autograd.grad(expected, learned), strict=True):
            close(*pair, 1e-5)
