"""`Solver`: trains a net as Caffe does."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from converters.errors import CaffeError
from converters.files import PathLike
from converters.formats import Blob, read_prototxt
from converters.formats.schema import Message, enum_name, optional, pb
from converters.formats.solverstate import SolverState, find_weights, read_solverstate, write_solverstate
from converters.net import Net, true_float32
from converters.process import process_rank
from converters.solver import muon
from converters.solver.distributed import Objective, World
from converters.solver.learning_rate import learning_rate
from converters.solver.solver_file import checked_rule, named_net, starting_weights, train_net_source
from converters.solver.update_rules import RULES, Group


class Solver:
    """Trains the net that a solver.prototxt names. Each call of `step` makes one update of `net`.

    `feed` maps a batch's number to the net's inputs; it starts as the net's own data layers, and may be replaced.
    `tuned` trades Caffe's exact rounding for speed. Its `precision`, that of the activations, is the faster of
    "bfloat16" and "float32" on the device, unless one is given; weights and losses are always float32.
    If a GPU's tuned path fails, or disagrees with the plain one, the solver warns and is no longer `tuned`.
    Under torchrun the processes share each step's batches, and each asks its `feed` for its own batches only.
    """

    def __init__(
        self,
        path: PathLike,
        weights: PathLike | None = None,
        *,
        input_shapes: Mapping[str, Sequence[int]] | None = None,
        device: torch.device | str = "cpu",
        tuned: bool = False,
        precision: str | None = None,
    ) -> None:
        self.path = Path(path)
        self.param = read_prototxt(path, pb.SolverParameter())
        self.rule = checked_rule(self.param, self.path)
        self.world = World(process_rank(), int(os.environ.get("WORLD_SIZE", 1)), self.param.iter_size)
        device = self.world.join(torch.device(device)) if self.world.size > 1 else torch.device(device)
        if self.param.random_seed >= 0:
            torch.manual_seed(self.param.random_seed + self.rank)
        self.net = self._train_net(weights, input_shapes).to(device)
        if weights is None:
            for start in starting_weights(self.param, self.path):
                self.net.load(start)
        self.tuned, self.precision = tuned, "float32"
        if tuned:
            from converters.fast import choose_precision

            self.precision = choose_precision(device, precision, self.path)
        elif precision not in (None, "float32"):
            raise CaffeError(f"{path}: precision must be float32, not {precision!r}, unless the solver is tuned")
        seed = max(self.param.random_seed, 0)
        self.feed: Callable[[int], Mapping[str, Tensor]] = lambda index: self.net.read_batch(index, seed)
        self.state = SolverState()
        self.rate = 0.0  # of the latest update
        self.recent_losses: deque[float] = deque(maxlen=self.param.average_loss)
        # One entry for each distinct blob in net order, BatchNorm's included, as a solverstate has them.
        multipliers = self._multipliers()
        self.blobs = list(multipliers)
        self.groups: dict[tuple[float, float], list[int]] = defaultdict(list)  # indices by lr_mult and decay_mult
        for index, blob in enumerate(self.blobs):
            if blob.requires_grad:
                self.groups[multipliers[blob]].append(index)
        self.objective = None if self.net.assumed else self._build_objective()
        self.history = [[torch.zeros_like(blob) for blob in self.blobs] for _ in range(self.rule.slots)]

    def _build_objective(self) -> nn.Module:
        if not self.tuned:
            return Objective(self.net, self.net)
        from converters.fast.training import training_pass

        accumulates = self.param.iter_size * self.world.size > 1
        self._tuned_pass = training_pass(self.net, getattr(torch, self.precision), accumulates)
        return Objective(self.net, self._tuned_pass)

    def _fit_history(self) -> None:
        """Give the history the blobs' shapes and memory layout, which can change until the net's shapes are bound."""
        for slot in self.history:
            for index, (blob, old) in enumerate(zip(self.blobs, slot, strict=True)):
                if (old.shape, old.stride()) != (blob.shape, blob.stride()):
                    slot[index] = torch.zeros_like(blob).add_(old if old.shape == blob.shape else 0)

    @property
    def rank(self) -> int:
        """The number of this process under torchrun, and otherwise 0."""
        return self.world.rank

    @property
    def iter(self) -> int:
        return self.state.iter

    @property
    def smoothed_loss(self) -> float:
        """The mean of the last average_loss steps, which is what Caffe logs."""
        return sum(self.recent_losses) / max(len(self.recent_losses), 1)

    def step(self, /, **inputs: Tensor | np.ndarray) -> float:
        """Make one update, from these inputs or else the feed's next batches. Returns the loss before it."""
        for blob in self.blobs:
            blob.grad = None
        numbers = self.world.batch_numbers(self.iter)
        losses = [self._backward(inputs or self.feed(number), last=number == numbers[-1]) for number in numbers]
        total = self.world.mean(sum(losses[1:], losses[0]).to(self.net.device))
        # Reading the loss waits for a GPU, so the update is queued first unless its rate depends on the loss.
        if needs_loss := self.param.lr_policy == "plateau":
            self.recent_losses.append(float(total) / len(losses))
        self.rate = learning_rate(self.param, self.state, self.smoothed_loss)
        self._update()
        if not needs_loss:
            self.recent_losses.append(float(total) / len(losses))
        self.state.iter += 1
        return self.recent_losses[-1]

    def _backward(self, inputs: Mapping[str, Tensor | np.ndarray], last: bool) -> Tensor:
        if self.objective is None:  # the first batch shows the shapes that the net had to assume
            self.net.bind(inputs)
            self.objective = self._build_objective()
            self._fit_history()
        world = self.world
        if world.size > 1 and not isinstance(self.objective, DistributedDataParallel):
            # Wrapping broadcasts rank 0's weights, so it waits until the caller has had the chance to set them.
            self.objective = DistributedDataParallel(self.objective, find_unused_parameters=True)
        # The processes exchange gradients in a step's last pass only.
        no_sync = cast(DistributedDataParallel, self.objective).no_sync if world.size > 1 and not last else nullcontext
        with torch.enable_grad(), true_float32(self.net.device), no_sync():
            loss = self.objective(dict(inputs))
            if loss.requires_grad:
                # The processes' gradients are averaged, where Caffe has the sum over iter_size batches.
                (loss * (world.size // world.splits)).backward()
        if self.tuned and getattr(self._tuned_pass, "gave_way", False):
            self.tuned, self.precision = False, "float32"
        return loss.detach()

    @torch.no_grad()
    def _update(self) -> None:
        param = self.param
        trainable = [self.blobs[i] for members in self.groups.values() for i in members]
        # A blob that no loss reaches still decays.
        gradients = {blob: torch.zeros_like(blob) if blob.grad is None else blob.grad for blob in trainable}
        flat = list(gradients.values())
        if flat and param.clip_gradients >= 0:
            norm = torch.nn.utils.get_total_norm(flat)
            if not norm.is_cpu or norm > param.clip_gradients:  # the comparison would wait for a GPU
                torch._foreach_mul_(flat, torch.where(norm > param.clip_gradients, param.clip_gradients / norm, 1))
        if flat and param.iter_size > 1:
            torch._foreach_div_(flat, param.iter_size)
        uses_muon = param.muon_scale > 0 and self.rule is RULES["Adam"]
        for (lr_mult, decay_mult), members in self.groups.items():
            matrices = [i for i in members if uses_muon and muon.suits(self.blobs[i])]
            if matrices:
                muon.muon(self._group(matrices, gradients, lr_mult), param)
            if others := sorted(set(members) - set(matrices)):
                self._apply_rule(self._group(others, gradients, lr_mult), param.weight_decay * decay_mult)

    def _group(self, members: Sequence[int], gradients: Mapping[Tensor, Tensor], lr_mult: float) -> Group:
        weights = [self.blobs[i] for i in members]
        history = [[slot[i] for i in members] for slot in self.history]
        return Group(weights, [gradients[weight] for weight in weights], history, self.rate * lr_mult)

    def _apply_rule(self, group: Group, decay: float) -> None:
        param = self.param
        if self.tuned and self.rule.fused and param.regularization_type == "L2":
            self.rule.fused(group, param, self.iter, decay)
            return
        if decay:
            penalty = torch._foreach_sign(group.weights) if param.regularization_type == "L1" else group.weights
            torch._foreach_add_(group.gradients, penalty, alpha=decay)
        self.rule.apply(group, param, self.iter)

    def snapshot(self, prefix: PathLike | None = None) -> Path:
        """Write PREFIX_iter_N.caffemodel, then its .solverstate, whose path is returned. Only rank 0 writes."""
        stem = f"{prefix or self.param.snapshot_prefix or self.path.with_suffix('')}_iter_{self.iter}"
        suffix = ".h5" * (enum_name(self.param, "snapshot_format") == "HDF5")
        weights, state = f"{stem}.caffemodel{suffix}", Path(f"{stem}.solverstate{suffix}")
        if not self.rank:
            self.net.save(weights)
            self._fit_history()
            history = [Blob(values.cpu().numpy()) for slot in self.history for values in slot]
            write_solverstate(state, replace(self.state, learned_net=weights, history=history))
        return state

    def restore(self, path: PathLike, weights: PathLike | None = None) -> None:
        """Resume from a solverstate, with the weights that it names unless others are given."""
        state = read_solverstate(path)
        if weights is None and state.learned_net:
            weights = find_weights(Path(path), state.learned_net)
        if weights is not None and self.net.assumed:  # then the weights decide the blobs' shapes
            self.net.load(weights)
        self._fit_history()
        targets = [values for slot in self.history for values in slot]
        shapes = [tuple(target.shape) for target in targets]
        if len(state.history) != len(shapes) or not all(map(Blob.fits, state.history, shapes)):
            raise CaffeError(f"{path}: its history does not fit the net and solver type of {self.path}")
        if weights is not None:
            self.net.load(weights)
        for blob, target in zip(state.history, targets, strict=True):
            target.copy_(torch.tensor(blob.values).reshape(target.shape))
        self.state = replace(state, history=[])
        self.recent_losses.clear()

    def _train_net(self, weights: PathLike | None, input_shapes: Mapping[str, Sequence[int]] | None) -> Net:
        state = self.param.train_state
        path, definition = named_net(train_net_source(self.param, self.path), self.path)
        phase = enum_name(state, "phase") if state.HasField("phase") else "TRAIN"
        if self.world.splits > 1:
            self.world.split_batches(definition, path, phase)
        level = optional(state, "level")
        return Net(path, weights, phase, state.stage, level, input_shapes=input_shapes, definition=definition)

    def _multipliers(self) -> dict[Tensor, tuple[float, float]]:
        """Each distinct blob's lr_mult and decay_mult. Any of the layers that share a blob may state them."""
        specs: dict[Tensor, Message] = {}
        for node in self.net.nodes:
            for index, blob in enumerate(node.blobs):
                merged: Message = specs.setdefault(blob, pb.ParamSpec())
                spec = node.param_spec(index)
                for name in ("lr_mult", "decay_mult"):
                    stated = {optional(merged, name), optional(spec, name)} - {None}
                    node.layer.require(len(stated) < 2, f"shared param {spec.name!r} has two values of {name}")
                merged.MergeFrom(spec)
        return {blob: (spec.lr_mult, spec.decay_mult) for blob, spec in specs.items()}
