import pytest
import torch

from converters import Net, Solver
from converters.fast.cpu import machine, memory, region, schedule

FILLERS = 'weight_filler { type: "msra" } bias_filler { type: "gaussian" std: 0.1 }'


def convolution(name, bottom, outputs, options="kernel_size: 3 pad: 1", kind="Convolution"):
    param = f"convolution_param {{ num_output: {outputs} {options} {FILLERS} }}"
    return f'layer {{ name: "{name}" type: "{kind}" bottom: "{bottom}" top: "{name}" {param} }}'


def in_place(kind, blob, param=""):
    return f'layer {{ name: "{blob}_{kind}" type: "{kind}" bottom: "{blob}" top: "{blob}" {param} }}'


def layer(name, kind, *bottoms, param=""):
    named = " ".join(f'bottom: "{bottom}"' for bottom in bottoms)
    return f'layer {{ name: "{name}" type: "{kind}" {named} top: "{name}" {param} }}'


def normalized(blob):
    scale = 'scale_param { bias_term: true filler { type: "gaussian" } bias_filler { type: "gaussian" } }'
    return in_place("BatchNorm", blob) + in_place("Scale", blob, scale) + in_place("ReLU", blob)


HALVE = "pooling_param { pool: MAX kernel_size: 2 stride: 2 }"
# One of everything that the rewrites and kernels treat specially.
TRUNK = "\n".join(
    [
        'layer { name: "in" type: "Input" top: "data" input_param { shape { dim: [2, 3, 21, 18] } } }',
        convolution("first", "data", 16) + normalized("first"),
        convolution("second", "first", 16) + in_place("ReLU", "second"),
        layer("pool", "Pooling", "second", param=HALVE),
        convolution("dilated", "pool", 16, "kernel_size: 3 pad: 2 dilation: 2 bias_term: false")
        + normalized("dilated"),
        layer("small", "Pooling", "dilated", param=HALVE),
        convolution("up", "small", 16, "kernel_size: 2 stride: 2", "Deconvolution"),
        layer("cropped", "Crop", "up", "pool"),
        layer("sum", "Eltwise", "cropped", "pool") + in_place("ReLU", "sum"),
        layer("unit", "Normalize", "sum", param="norm_param { across_spatial: false channel_shared: false }"),
        convolution("loc", "unit", 4) + convolution("conf", "unit", 12),
        layer("both", "Concat", "loc", "conf"),
        layer("side", "Pooling", "pool", param=HALVE),
        convolution("grouped", "side", 16, "kernel_size: 3 stride: 2 group: 4", "Deconvolution")
        + normalized("grouped"),
        convolution("pointwise", "grouped", 16, "kernel_size: 1"),
    ]
)
LOSSES = "\n".join(
    layer(f"{blob}_loss", "Reduction", blob, param="reduction_param { operation: SUMSQ coeff: 0.01 } loss_weight: 1")
    for blob in ("both", "pointwise")
)


@pytest.fixture
def trunk_file(tmp_path):
    (tmp_path / "trunk.prototxt").write_text(TRUNK)
    return tmp_path / "trunk.prototxt"


@pytest.fixture
def trunk(trunk_file):
    """For inference, with statistics from a batch."""
    torch.manual_seed(0)
    learner, net = Net(trunk_file, phase="TRAIN"), Net(trunk_file)
    learner(data=torch.randn(4, 3, 21, 18))
    net.load_state_dict(learner.state_dict())
    return net


@pytest.fixture
def make_solver(tmp_path):
    """Solvers of the trunk, all from the same weights."""

    def make(settings='type: "Adam" momentum: 0.9', **options):
        common = 'base_lr: 0.01 lr_policy: "fixed" weight_decay: 0.01 random_seed: 3'
        (tmp_path / "solver.prototxt").write_text(f"net_param {{ {TRUNK} {LOSSES} }} {common} {settings}")
        return Solver(tmp_path / "solver.prototxt", **options)

    return make


@pytest.fixture
def threads():
    """Sets torch's number of threads for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def guard_bands(monkeypatch):
    """Gives every buffer, and every launch's scratch memory, a place of its own between bands that must stay intact.

    All of the workspace starts as NaN, so a result that depends on memory that nothing wrote shows too.
    """
    band, pattern, bands_by_size = 4096, 0x7FC12345, {}

    def place(lifetimes):
        end, starts = band, [0]
        for buffer, _, _ in lifetimes:
            buffer.offset = end + -end % 16
            starts.append(buffer.offset + buffer.size)
            end = starts[-1] + band
        while end in bands_by_size:
            end += 1
        bands_by_size[end] = torch.tensor(starts)[:, None] + torch.arange(band)
        return end

    def run(self, workspace, tensors, start=0, stop=None):
        if start == 0:
            workspace.view(torch.int32).fill_(pattern)
        unguarded(self, workspace, tensors, start, stop)
        assert (workspace.view(torch.int32)[bands_by_size[self.size]] == pattern).all(), "a kernel wrote out of bounds"

    def scratch_buffers(sizes, threads):
        return [memory.Buffer(threads * (size + -size % 16)) for size in sizes]

    unguarded = schedule.Schedule.run
    monkeypatch.setattr(memory, "place", place)
    monkeypatch.setattr(schedule, "scratch_buffers", scratch_buffers)
    monkeypatch.setattr(schedule.Schedule, "run", run)


@pytest.fixture
def no_fallback(monkeypatch):
    """Fails the test if a region cannot be lowered and runs in PyTorch instead."""

    def compiled(*arguments):
        try:
            return lower(*arguments)
        except ValueError as error:
            raise AssertionError("a region was not lowered") from error

    lower = region._Compiled
    monkeypatch.setattr(region, "_Compiled", compiled)


@pytest.fixture
def vector_unit(monkeypatch):
    """Makes the kernels use a number of lanes and registers. LLVM splits or widens them to suit this machine."""
    return lambda *unit: monkeypatch.setattr(machine, "vector_unit", lambda: machine.VectorUnit(*unit))
