"""`Plan`: a graph's steps in a mutable list, which the passes rewrite before it becomes a program."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from converters.graph import Graph
from converters.graph.execution import Operation, Program, Step, lower
from converters.layers.registry import find_type


def is_static(step: Step) -> bool:
    return step.node.translation.static_shape


def _on_contiguous(module: Operation, *bottoms: Tensor) -> Any:
    """Run a user's own layer on contiguous bottoms, as `Net` does. The wrapping also hides it from the passes."""
    return module(*(x.contiguous() for x in bottoms))


def readers_of(steps: Sequence[Step]) -> dict[int, list[Step]]:
    """Map each value to the steps that read it, once for every time that they do."""
    readers = defaultdict(list)
    for step in steps:
        for value in step.reads:
            readers[value].append(step)
    return readers


class Plan:
    """The steps of a graph, open to rewriting. `inputs` and `outputs` map blob names to the numbers of their values."""

    def __init__(self, graph: Graph) -> None:
        program = lower(graph.nodes, graph.inputs, graph.outputs, detach_inputs=False)  # no input needs a gradient here
        self.steps, self.inputs, self.outputs = list(program.steps), program.inputs, program.outputs
        self.shapes = dict(enumerate(graph.inputs.values()))  # of each value, at the declared input size
        for step in self.steps:
            shapes = step.node.shapes if step.operation is step.node.module else [self.shapes[step.reads[0]]]
            self.shapes.update(zip(step.writes, shapes, strict=True))
            built_in = getattr(find_type(step.node.layer).translate, "__module__", "").startswith("converters.layers.")
            if step.operation is step.node.module and not built_in:
                step.operation = partial(_on_contiguous, step.operation)

    def of_type(self, kind: type) -> list[Step]:
        """The steps whose operation has exactly this type."""
        return [step for step in self.steps if type(step.operation) is kind]

    def sole_reader(self, step: Step) -> Step | None:
        """The step that reads this one's result, if no other step or output needs that result."""
        if len(step.writes) != 1 or step.writes[0] in self.outputs.values():
            return None
        readers = [other for other in self.steps for value in other.reads if value == step.writes[0]]
        return readers[0] if len(readers) == 1 else None

    def absorb(self, step: Step, reader: Step) -> None:
        """Remove the sole reader of `step`, whose work `step` takes over. The reader must read nothing else."""
        step.writes = reader.writes
        self.steps.remove(reader)

    def group(self, fits: Callable[[Step], bool], wrap: Callable[[Operation], Operation]) -> None:
        """Merge the steps that fit, and depend only on steps that fit, into one: `wrap` of their program."""
        known, inside = set(self.inputs.values()), []
        for step in self.steps:
            if fits(step) and known.issuperset(step.reads):
                inside.append(step)
                known.update(step.writes)
        if not inside:
            return
        outside = [step for step in self.steps if step not in inside]
        needed = {value for step in outside for value in step.reads} | set(self.outputs.values())
        reads = {name: value for name, value in self.inputs.items() if any(value in step.reads for step in inside)}
        writes = {str(value): value for step in inside for value in step.writes if value in needed}
        operation = wrap(Program(inside, reads, writes))
        self.steps = [Step(operation, list(reads.values()), list(writes.values()), inside[0].node), *outside]

    def program(self) -> Program:
        return Program(self.steps, self.inputs, self.outputs)
