"""The executor. `Net`, the tuned paths and the exports all run their layers through a `Program`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, TypeAlias

from torch import Tensor

from converters.errors import first_line
from converters.graph.node import Node

Operation: TypeAlias = Callable[..., Any]  # takes tensors, and returns one or several


@dataclass(eq=False)
class Step:
    """One call in a program. Values have numbers, and each is written once, so an in-place layer makes a new one."""

    operation: Operation
    reads: list[int]
    writes: list[int]
    node: Node  # the first layer that the step stands for; errors name it


class Program:
    """Runs steps in order, and frees each value after its last use. It keeps no state, so threads may share it.

    `inputs` and `outputs` map names to values. A call takes and returns tensors in their order, and `run` by name.
    """

    def __init__(self, steps: Sequence[Step], inputs: Mapping[str, int], outputs: Mapping[str, int]) -> None:
        self.steps, self.inputs, self.outputs = tuple(steps), dict(inputs), dict(outputs)
        last_use = {value: index for index, step in enumerate(steps) for value in (*step.writes, *step.reads)}
        self._freed: list[list[int]] = [[] for _ in steps]
        for value in last_use.keys() - outputs.values():
            self._freed[last_use[value]].append(value)

    def __call__(self, *inputs: Tensor) -> list[Tensor]:
        values = dict(zip(self.inputs.values(), inputs, strict=True))
        for step, freed in zip(self.steps, self._freed, strict=True):
            try:
                tops = as_tuple(step.operation(*[values[value] for value in step.reads]))
                values.update(zip(step.writes, tops, strict=True))
            except (
                ValueError,
                RuntimeError,
                IndexError,
                ArithmeticError,
            ) as error:
                raise step.node.layer.error(first_line(error)) from error
            for value in freed:
                del values[value]
        return [values[value] for value in self.outputs.values()]

    def run(self, blobs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return dict(zip(self.outputs, self(*[blobs[name] for name in self.inputs]), strict=True))


def lower(nodes: Sequence[Node], inputs: Iterable[str], outputs: Iterable[str], detach_inputs: bool = True) -> Program:
    """Make a step of each layer, and one that detaches each bottom with `propagate_down: false`."""
    numbers, steps = count(), []
    given = {name: next(numbers) for name in inputs}
    values = dict(given)  # the latest value of each blob
    for node in nodes:
        if node.module is None:
            continue
        reads = [values[name] for name in node.bottoms]
        for index, propagates in enumerate(node.layer.proto.propagate_down):
            if not propagates and (detach_inputs or reads[index] >= len(given)):
                steps.append(Step(Tensor.detach, [reads[index]], [next(numbers)], node))
                reads[index] = steps[-1].writes[0]
        steps.append(Step(node.module, reads, [next(numbers) for _ in node.tops], node))
        values.update(zip(node.tops, steps[-1].writes, strict=True))
    return Program(steps, given, {name: values[name] for name in outputs})


def as_tuple(tops: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (tops,) if isinstance(tops, Tensor) else tuple(tops)
