"""Cuts members into stacks that fit in memory, and trains them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pytorch_lightning as pl
import torch

from rpvbnn.ensemble.members import FittedMember, Member, MemberResult
from rpvbnn.network.engine import ProjectedRows
from rpvbnn.network.stack import Network
from rpvbnn.training.lightning import fit_module
from rpvbnn.training.module import Checkpoint, StackModule
from rpvbnn.training.problem import Problem

_HELD_OUT_DRAWS = 8
_CPU_BUDGET_GB = 1.0
_GPU_BUDGET_SHARE = 0.6

Trained = tuple[MemberResult, FittedMember]


def train_members(
    problem: Problem,
    members: Sequence[Member],
    *,
    resume: Mapping[Member, Checkpoint] | None = None,
    callbacks: Sequence[pl.Callback] = (),
) -> Iterator[list[Trained]]:
    """Yield each stack's members as it finishes. No result depends on how they were cut."""
    resume = resume or {}
    problem.learn_projections(member for member in members if member not in resume)
    alike = defaultdict(list)
    for member in members:
        alike[member.fold, resume[member].epoch if member in resume else 0].append(member)
    for group in alike.values():
        for stack in cut_to_fit(problem, group):
            yield _train_stack(problem, stack, resume, callbacks)


def cut_to_fit(problem: Problem, members: Sequence[Member]) -> list[list[Member]]:
    """Members of like width share a stack. One that is over the budget alone still runs."""
    budget, stacks = _budget(problem), list[list[Member]]()
    for member in sorted(members, key=lambda member: member.order):
        if not stacks or (len(stacks[-1]) + 1) * _bytes(problem, member.dim) > budget:
            stacks.append([])
        stacks[-1].append(member)
    return stacks


def _budget(problem: Problem) -> float:
    gigabytes = problem.settings.trainer.memory_gb
    if gigabytes is None and problem.device.type == "cuda":
        torch.cuda.empty_cache()  # or the last stack's memory would count as taken
        return _GPU_BUDGET_SHARE * torch.cuda.mem_get_info(problem.device)[0]
    return (gigabytes or _CPU_BUDGET_GB) * 1e9


def _bytes(problem: Problem, dim: int) -> int:
    """A member's inputs and state; engines that pad also copy inputs and keep activations."""
    trainer, model, rows = problem.settings.trainer, problem.settings.model, len(problem.x)
    floats = rows * dim + 20 * problem.architecture.size(dim)
    if problem.device.type != "cpu" or trainer.engine == "autograd":
        batch = min(trainer.batch_size or rows, rows) * trainer.mc_samples
        units = 6 * model.hidden * model.depth + 2 * problem.architecture.outputs
        # The GPU engine pads each row by up to 16 floats.
        floats = 2 * floats + 16 * rows + batch * (dim + units)
    return 4 * floats


def _train_stack(
    problem: Problem,
    members: Sequence[Member],
    resume: Mapping[Member, Checkpoint],
    callbacks: Sequence[pl.Callback],
) -> list[Trained]:
    fold, targets, device = members[0].fold, problem.targets, problem.device
    fitting = problem.fitting_rows(fold)
    unseen = np.flatnonzero(targets.folds == fold)
    starts, inputs, unseen_inputs = [], [], []
    for member in members:
        starts.append(resume.get(member) or _initial_state(problem, member))
        projected = starts[-1].fitted.projection.apply(problem.tensor)
        inputs.append(projected if fold is None else projected[fitting])
        unseen_inputs.append(projected[unseen])
    labels, weights = (
        torch.from_numpy(array[fitting]).to(device)
        for array in (targets.labels, targets.row_weights)
    )
    rows = ProjectedRows(inputs, labels, weights)
    module = StackModule(members, starts, rows, problem.architecture, problem.settings)
    try:
        fit_module(module, device, callbacks)
    finally:
        # Lightning's reference cycles would keep the inputs alive beside the next stack's.
        inputs.clear()
        vars(module).pop("engine", None)
    trained = []
    for index, member in enumerate(members):
        fitted, held_out = module.fitted(index), None
        if fold is not None:
            logits = fitted.sample_logits(
                problem.architecture, unseen_inputs[index], _HELD_OUT_DRAWS
            )
            held_out = logits.cpu().numpy()
        result = MemberResult(member, module.elbos[index], module.curves[index], held_out)
        trained.append((result, fitted))
    return trained


def _initial_state(problem: Problem, member: Member) -> Checkpoint:
    seed = member.seed(problem.settings.seed)
    network = Network.initial(problem.architecture, member.dim, seed)
    moments = np.zeros((4, len(network.mu)), dtype=np.float32)
    fitted = FittedMember(problem.projection(member), network)
    return Checkpoint(fitted, moments, 0, np.empty((0, 3)))
