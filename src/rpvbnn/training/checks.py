"""Checks the settings before anything is trained, and says what will not be used."""

import logging
from collections.abc import Sequence

from rpvbnn import parts
from rpvbnn.ensemble.evidence import log_prior_over
from rpvbnn.ensemble.members import Member
from rpvbnn.projections.families import CUSTOM
from rpvbnn.settings import Settings, flatten
from rpvbnn.training.members import is_stock
from rpvbnn.training.plan import check_plan
from rpvbnn.training.problem import Problem

log = logging.getLogger(__name__)

_DEFAULTS = flatten(Settings().to_dict())


def check_parts(problem: Problem, members: Sequence[Member]) -> list[str]:
    """Raises if a part cannot work. Returns what the user should be told, a line each."""
    check_plan(problem)
    log_prior_over([member.dim for member in members], problem.settings.weighting.prior)
    if custom := [member for member in members if member.family == CUSTOM]:
        for choose in (min, max):
            problem.projection(choose(custom, key=lambda member: member.dim))
    notes, idle = list[str](), dict[str, list[str]]()
    if not is_stock(problem):
        from rpvbnn.training.part_checks import try_parts  # which imports Lightning

        notes, idle = try_parts(problem, members)
    given = {k: v for k, v in flatten(problem.settings.to_dict()).items() if v != _DEFAULTS.get(k)}
    unused = [
        f"Not used, as {reason}: {listed}."
        for reason, keys in (_idle(problem, members[0]) | idle).items()
        if (listed := ", ".join(f"{key}={given[key]}" for key in sorted(keys) if key in given))
    ]
    return unused + notes


def announce(notes: Sequence[str]) -> None:
    for note in dict.fromkeys(notes):
        log.warning(note)


def _idle(problem: Problem, member: Member) -> dict[str, list[str]]:
    """The keys that have no effect, by the reason."""
    settings = problem.settings
    idle: dict[str, list[str]] = {}
    if settings.model.extras:
        takes = parts.open_parameters(parts.factory("model", settings.model.extras))
        takes |= {"prior_std"} if "prior" in takes else set()
        keys = [f"model.{name}" for name in problem.architecture(member).offers.keys() - takes]
        idle["the network has no such parameter"] = keys + ["averaging.refit_hidden"] * (
            "hidden" not in takes
        )
    if settings.model.prior:
        idle["model.prior is set"] = ["model.prior_std"]
    if settings.scheduler:
        idle["a scheduler is set"] = ["trainer.final_lr_ratio"]
    if problem.families != settings.projection.families:
        idle[f"projection._target_ is set and the list does not name {CUSTOM}"] = [
            "projection.families"
        ]
    if not {"ternary", "first_columns"} & set(problem.families):
        idle["no projection is ternary"] = ["projection.a"]
    if not settings.averaging.refit:
        idle["there is no second stage"] = ["averaging.refit_hidden"]
    if problem.cross_fitted:
        keys = ["radius", "lower_radius", "upper_radius", "neighborhood"]
        idle["held-out weights choose the second stage"] = [f"averaging.{key}" for key in keys]
    return idle
