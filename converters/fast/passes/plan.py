"""A net as a list of steps over values that are each written once, which is the form that rewrites work on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

from torch import Tensor

from converters.errors import first_line
from converters.graph.node import RUN_ERRORS, Node, as_tuple
from converters.layers.registry import find_type
from converters.net import Net

Operation: TypeAlias = Callable[..., Any]

# Layers whose work follows from the shapes alone, and that never wait for the device or copy from the host.
_STATIC_TYPES = {
    *("Convolution", "Deconvolution", "ConvolutionDepthwise", "InnerProduct", "BatchNorm", "BN", "Normalize", "LRN"),
    *("ReLU", "ReLU6", "PReLU", "ELU", "Sigmoid", "TanH", "Exp", "Power", "Softmax", "Dropout"),
    *("Eltwise", "Scale", "Bias", "Axpy", "Reduction", "MVN"),
    *("Concat", "Slice", "Split", "Flatten", "Reshape", "Permute", "Crop", "ShuffleChannel"),
}


@dataclass(eq=False)
class Step:
    operation: Operation
    reads: list[int]
    writes: list[int]
    node: Node  # the first layer that the step stands for; errors name it


def is_foreign(node: Node) -> bool:
    return not getattr(find_type(node.layer).translate, "__module__", "").startswith("converters.layers.")


def is_static(step: Step) -> bool:
    if is_foreign(step.node):
        return False
    module = type(step.node.module).__name__
    return step.node.type in _STATIC_TYPES or module in ("MaxPool2d", "GlobalPooling")


@dataclass(eq=False)
class Foreign:
    """A layer that was registered from outside. No rewrite touches it, and it gets its bottoms as `Net` gives them."""

    module: Operation

    def __call__(self, *bottoms: Tensor) -> Any:
        return self.module(*(x.contiguous() for x in bottoms))


class Plan:
    """`inputs` and `outputs` give the value of each of the net's blob names."""

    def __init__(self, net: Net) -> None:
        self.steps: list[Step] = []
        self.inputs: dict[str, int] = {}
        values: dict[str, int] = {}
        self.numbers = count()
        for node in net.nodes:
            reads = [values[name] for name in node.bottoms]
            for index, propagates in enumerate(node.layer.proto.propagate_down):
                if not propagates and reads[index] not in self.inputs.values():
                    self.steps.append(Step(Tensor.detach, [reads[index]], [next(self.numbers)], node))
                    reads[index] = self.steps[-1].writes[0]
            writes = {name: next(self.numbers) for name in node.tops}
            values.update(writes)
            if node.module is None:
                self.inputs.update(writes)
            else:
                operation = Foreign(node.module) if is_foreign(node) else node.module
                self.steps.append(Step(operation, reads, list(writes.values()), node))
        self.outputs = {name: values[name] for name in net.outputs}

    def of_type(self, kind: type) -> list[Step]:
        """The steps whose operation has exactly this type."""
        return [step for step in self.steps if type(step.operation) is kind]

    def sole_reader(self, step: Step) -> Step | None:
        """The next step, if nothing else needs what this one writes."""
        if len(step.writes) != 1 or step.writes[0] in self.outputs.values():
            return None
        readers = [other for other in self.steps for value in other.reads if value == step.writes[0]]
        return readers[0] if len(readers) == 1 else None

    def absorb(self, step: Step, reader: Step) -> None:
        """Let `step` stand for its sole reader too, which must read nothing else."""
        step.writes = reader.writes
        self.steps.remove(reader)

    def group(self, fits: Callable[[Step], bool], wrap: Callable[[Operation], Operation]) -> None:
        """Make one step of all that fit and depend on no other. `wrap` gets them as a function of tensors."""
        known, inside = set(self.inputs.values()), []
        for step in self.steps:
            if fits(step) and known.issuperset(step.reads):
                inside.append(step)
                known.update(step.writes)
        if not inside:
            return
        outside = [step for step in self.steps if step not in inside]
        needed = {value for step in outside for value in step.reads} | set(self.outputs.values())
        reads = [value for value in self.inputs.values() if any(value in step.reads for step in inside)]
        writes = [value for step in inside for value in step.writes if value in needed]
        self.steps = [Step(wrap(Chain(inside, reads, writes)), reads, writes, inside[0].node), *outside]

    def schedule(self) -> "Schedule":
        run = Chain(self.steps, list(self.inputs.values()), list(self.outputs.values()))
        return Schedule(run, list(self.inputs), list(self.outputs))


class Chain:
    """Steps as a function from some values to others. It lets go of each value after its last use."""

    def __init__(self, steps: Sequence[Step], reads: list[int], writes: list[int]) -> None:
        self.reads, self.writes = reads, writes
        last_use = {value: step for step in steps for value in (*step.writes, *step.reads)}
        self.steps = [
            (step, sorted({value for value in (*step.reads, *step.writes) if last_use[value] is step} - {*writes}))
            for step in steps
        ]

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        values = dict(zip(self.reads, inputs, strict=True))
        for step, finished in self.steps:
            try:
                results = as_tuple(step.operation(*[values[value] for value in step.reads]))
            except RUN_ERRORS as error:
                raise step.node.layer.error(first_line(error)) from error
            values.update(zip(step.writes, results, strict=True))
            for value in finished:
                del values[value]
        return [values[value] for value in self.writes]


@dataclass(eq=False)
class Schedule:
    """A finished plan, from blobs by name to blobs by name."""

    chain: Chain
    inputs: list[str]
    outputs: list[str]

    def run(self, blobs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return dict(zip(self.outputs, self.chain(*[blobs[name] for name in self.inputs]), strict=True))
