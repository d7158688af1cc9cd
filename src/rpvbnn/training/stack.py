"""Many members' modules as one, by `torch.vmap` over the code of the widest.

That code sees one member at a time, padded with zeros to the widest. Whether it then computes what
each member would alone is for `stack_trial.py` to say.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from rpvbnn import parts
from rpvbnn.nn.layers import BayesLinear
from rpvbnn.nn.posterior import assign, flatten, variational_parameters
from rpvbnn.training.minibatches import Minibatch
from rpvbnn.training.module import ProjectionModule, VariationalModule

_CLIP_EPS = 1e-6  # that of torch's `clip_grad_norm_`


@dataclass
class Clock:
    """All that a member in a stack can read of its Trainer. It counts earlier rounds too."""

    max_epochs: int
    num_training_batches: int
    global_step: int = 0

    @property
    def current_epoch(self) -> int:
        return self.global_step // self.num_training_batches

    @property
    def estimated_stepping_batches(self) -> int:
        return self.max_epochs * self.num_training_batches


class Projected(nn.Module):
    """Stands in for a projection whose results are known already."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self._features = features

    def minibatch(self, dtype: torch.dtype, inputs: Tensor, *rest: Tensor) -> Minibatch:
        """Make a minibatch whose x projects to `inputs`. It has no values, so reading it fails."""
        self._x = torch.empty(len(inputs), self._features, dtype=dtype, device="meta")
        self._inputs = inputs.to(dtype)
        return [self._x, *rest]

    def forward(self, x: Tensor) -> Tensor:
        is_view = x.untyped_storage() is self._x.untyped_storage() and not x._version
        if not is_view or (x.shape, x.stride()) != (self._x.shape, self._x.stride()):
            raise ValueError("x is changed before it is projected")
        return self._inputs


def stand_in(module: ProjectionModule, clock: Clock) -> Any:
    """Copy a module, to run on projected inputs and without a Trainer. It fills `logged`."""
    replaced = {id(module.projection): Projected(module.hparams["features"])}
    twin: Any = copy.deepcopy(module, replaced)

    def log(name: str, value: Any, *ignored: Any, reduce_fx: Any = "mean", **more: Any) -> None:
        if reduce_fx != "mean":
            raise ValueError(f"{name} is not logged as a mean")
        twin.logged[name] = torch.as_tensor(value).detach().reshape(())

    twin.trainer = clock
    twin.logged = {}
    twin.log = log
    twin.noisy_layers = lambda x: None  # vmap refuses any
    return twin


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Return its parameters and buffers, without those of a projection."""
    named = (*module.named_parameters(), *module.named_buffers())
    return {name: tensor for name, tensor in named if not name.startswith("projection.")}


def corner(tensor: Tensor, like: Tensor) -> Tensor:
    """Return the part of a padded tensor that is not padding."""
    return tensor[tuple(map(slice, like.shape))]


class StackModule(VariationalModule):
    """Trains members together, on the sum of their losses. It clips and stops each on its own.

    It takes projected inputs (members, rows, dim), padded with zeros.
    """

    seeds: Tensor  # (members,)

    def __init__(self, modules: Sequence[ProjectionModule], clock: Clock) -> None:
        super().__init__()
        widest = max(modules, key=lambda module: module.hparams["dim"])
        self.hparams.update(widest.hparams)
        self.likelihood = widest.likelihood
        self.make_optimizer = widest.make_optimizer or partial(torch.optim.Adam, fused=True)
        self.make_scheduler = widest.make_scheduler
        self.clock = clock
        self.member = stand_in(widest, clock)
        self.register_buffer("seeds", torch.tensor([m.seed for m in modules], dtype=torch.int32))
        self._stack(modules)
        self.stopped: dict[int, int] = {}  # the epochs of the members that have stopped early
        self.means: dict[str, Tensor] = {}  # of what they logged in the last epoch, (members,)
        self._logged_rows: dict[str, int] = {}
        self._numbers = dict(_numbers(self.member))
        self._first_step = clock.global_step
        self._steps_done = 0
        self._moments = torch.empty(0)

    @property
    def running(self) -> list[int]:
        return [index for index in range(len(self.seeds)) if index not in self.stopped]

    def forward(self, function: Callable[..., Any], *minibatch: Tensor) -> Any:  # type: ignore[override]
        """Call `function` on one member, whose tensors `each` has put in place."""
        member, seed = self.member, self.member.seed
        member.seed = self.seeds
        dtype = next(member.network.parameters()).dtype
        try:
            return function(member, minibatch and member.projection.minibatch(dtype, *minibatch))
        finally:
            member.seed = seed

    def each(
        self,
        function: Callable[[Any, Minibatch], Any],
        minibatch: Minibatch = (),
        members: Sequence[int] | None = None,
    ) -> Any:
        """Stack what `function(module, minibatch)` gives for these members, or for all."""
        whole = tensors_of(self)
        state, inputs = whole, list(minibatch[:1])
        if members is not None and len(members) < len(self.seeds):
            chosen = torch.tensor(members, device=self.seeds.device)
            state = {name: tensor.index_select(0, chosen) for name, tensor in whole.items()}
            inputs = [x.index_select(0, chosen) for x in inputs]

        def one(own: dict[str, Tensor], x: list[Tensor]) -> Any:
            return functional_call(self, own, (function, *x, *minibatch[1:]), tie_weights=False)

        if len(state["seeds"]) > 1:
            results = torch.vmap(one)(state, inputs)
        else:  # as when one member trains on for long; vmap would take a third of its time
            results = _by_value(one(_by_value(state, 0), [x[0] for x in inputs]), None)
        if state is not whole:
            for name, buffer in self.named_buffers():  # such as running statistics
                buffer.index_copy_(0, chosen, state[name].detach())
        return results

    def losses(self, batch: Minibatch, batch_idx: int) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the running members' losses, and what they log. Each has shape (running,)."""
        return self.each(partial(loss_and_logs, index=batch_idx), batch, self.running)

    def training_step(self, batch: Minibatch, batch_idx: int = 0) -> Tensor:
        self.clock.global_step = self._first_step + self.global_step
        name = type(self.member).__name__
        with parts.blaming(f"{name} fails in a stack; a subclass can set `stackable = False`"):
            losses, logged = self.losses(batch, batch_idx)
        if batch_idx == 0:
            self._logged_rows = {}
        running, count = self.running, len(batch[1])
        for key, values in logged.items():
            means = self.means.setdefault(key, torch.zeros_like(self.seeds, dtype=torch.float32))
            before = self._logged_rows.get(key, 0)
            self._logged_rows[key] = before + count
            total = values.to(means) * count + (means[running] * before if before else 0)
            means[running] = total / (before + count)
        return losses.sum()

    def kl(self) -> Tensor:
        return self.each(lambda member, _: member.kl().reshape(()))

    def scores(
        self, minibatch: Minibatch, members: Sequence[int] | None = None
    ) -> dict[str, Tensor]:
        return self.each(lambda member, own: member.scores(own), minibatch, members)

    def minibatch_draws(
        self, minibatch: Minibatch, draws: range, members: Sequence[int] | None = None
    ) -> Tensor:
        return self.each(lambda one, own: one.minibatch_draws(own, draws)[0], minibatch, members)

    def noisy_layers(self, x: Tensor) -> None:
        return None

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if not gradient_clip_val or gradient_clip_val < 0:
            return
        if gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(self.parameters(), gradient_clip_val)
            return
        gradients = [p.grad for p in self.parameters() if p.grad is not None]
        by_tensor = [gradient.reshape(len(gradient), -1).norm(dim=1) for gradient in gradients]
        norms = torch.stack(by_tensor).norm(dim=0)  # (members,)
        factors = (gradient_clip_val / (norms + _CLIP_EPS)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(factors.reshape(-1, *[1] * (gradient.dim() - 1)))

    def optimizer_step(self, *arguments: Any, **more: Any) -> None:
        """Take a step, and undo it for the stopped members, whom momentum would move on."""
        if not self.stopped:
            return super().optimizer_step(*arguments, **more)
        stopped = torch.tensor(list(self.stopped), dtype=torch.long, device=self.seeds.device)
        resting = {p: p.detach().index_select(0, stopped) for p in self.parameters()}
        super().optimizer_step(*arguments, **more)
        for parameter, values in resting.items():
            parameter.detach().index_copy_(0, stopped, values)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint |= {"draws": self.member.draws, "stopped": self.stopped}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.member.draws = checkpoint["draws"]
        self.stopped = checkpoint["stopped"]

    @torch.no_grad()
    def unstack_into(self, modules: Sequence[ProjectionModule]) -> None:
        """Give the modules their trained tensors, and any counters that training has moved."""
        stacked = tensors_of(self.member)
        moved = {key: n for key, n in _numbers(self.member) if n != self._numbers.get(key)}
        for index, module in enumerate(modules):
            for name, tensor in tensors_of(module).items():
                tensor.copy_(corner(stacked[name][index], tensor))
            for (path, name), number in moved.items():
                setattr(module.get_submodule(path), name, number)

    def flat(self) -> list[Tensor]:
        """Return all the mus and all the rhos, each of shape (members, size)."""
        return [flatten(part, stacked=True) for part in variational_parameters(self.member)]

    def moments(self) -> Tensor:
        """Return Adam's moments (4, members, size), in the layout of the fused engines."""
        state = self.trainer.optimizers[0].state
        return torch.stack(
            [flatten([state[p][name] for p in part], stacked=True) for part, name in self._slots()]
        )

    def go_on_from(self, step: int, moments: Tensor) -> None:
        """Make the next fit continue one that Adam has taken to `step` of its round."""
        self._steps_done, self._moments = step, moments
        self.member.draws = self._first_step * self.hparams["mc_samples"]

    def configure_optimizers(self) -> Any:
        self.member.trainer = self.clock  # Lightning has just handed its own to every module
        configured = super().configure_optimizers()
        state = configured["optimizer"].state
        for (part, name), flat in zip(self._slots(), self._moments.to(self.device), strict=False):
            for parameter in part:
                state[parameter]["step"] = torch.tensor(float(self._steps_done), device=flat.device)
                state[parameter][name] = torch.empty_like(parameter)
            assign([state[parameter][name] for parameter in part], flat)
        return configured

    def progress(self, step: int) -> float:
        total = self._steps_done + self.trainer.estimated_stepping_batches
        return (self._steps_done + step) / max(total, 1)

    def _slots(self) -> list[tuple[list[Tensor], str]]:
        parts = variational_parameters(self.member)
        return [(part, name) for part in parts for name in ("exp_avg", "exp_avg_sq")]

    @torch.no_grad()
    def _stack(self, modules: Sequence[ProjectionModule]) -> None:
        """Give each of the member's tensors a first axis, which holds those of all modules."""
        owned = [tensors_of(module) for module in modules]
        template = tensors_of(self.member)
        if any(own.keys() != template.keys() for own in owned):
            raise ValueError("the members have different layers")
        for name, tensor in template.items():
            tensor.data = tensor.new_zeros(len(modules), *tensor.shape)
            for target, own in zip(tensor, owned, strict=True):
                corner(target, own[name]).copy_(own[name])
        for path, layer in self.member.named_modules():
            if isinstance(layer, BayesLinear):
                widths = torch.tensor([m.get_submodule(path).in_features for m in modules])
                if widths.min() < layer.in_features:
                    layer.widths = widths[:, None, None]


def loss_and_logs(member: Any, batch: Minibatch, index: int) -> tuple[Tensor, dict[str, Tensor]]:
    """Take the `training_step` of a `stand_in`."""
    member.logged = {}
    output = member.training_step(batch, index)
    return (output["loss"] if isinstance(output, dict) else output).reshape(()), member.logged


def _by_value(tensors: Any, index: int | None) -> Any:
    """Index each tensor within tuples and dicts."""
    if isinstance(tensors, dict):
        return {name: _by_value(own, index) for name, own in tensors.items()}
    if isinstance(tensors, tuple):
        return tuple(_by_value(own, index) for own in tensors)
    return tensors[index]


def _numbers(module: nn.Module) -> Iterator[tuple[tuple[str, str], float]]:
    for path, part in module.named_modules():
        yield from (((path, k), v) for k, v in vars(part).items() if type(v) in (int, float))
