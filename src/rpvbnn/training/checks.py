"""Checks the settings before anything is trained, and says what will not be used."""

import logging
from collections.abc import Mapping, Sequence

from rpvbnn import parts
from rpvbnn.model.members import Member
from rpvbnn.projections.families import CUSTOM, chosen_families
from rpvbnn.settings import Settings, flatten
from rpvbnn.training.gate import is_stock
from rpvbnn.training.problem import Problem

log = logging.getLogger(__name__)

_DEFAULTS = flatten(Settings().to_dict())


def check_parts(
    problem: Problem, members: Sequence[Member], unused: Mapping[str, list[str]]
) -> list[str]:
    """Raise if a part cannot work, and return what the user should be told, a line each.

    `unused` holds the keys that the method ignores, by the reason.
    """
    if custom := [member for member in members if member.family == CUSTOM]:
        for choose in (min, max):
            problem.projection(choose(custom, key=lambda member: member.dim))
    notes = list[str]()
    idle = dict[str, list[str]]()
    if not is_stock(problem):
        from rpvbnn.training.building import why_one_round  # these import Lightning
        from rpvbnn.training.part_checks import try_parts

        notes, idle = try_parts(problem, members)
        if reason := why_one_round(problem.settings):
            idle[f"there is only one round when {reason}"] = ["trainer.max_rounds"]
    given = {k: v for k, v in flatten(problem.settings.to_dict()).items() if v != _DEFAULTS.get(k)}
    lines = [
        f"Not used, as {reason}: {listed}."
        for reason, keys in (_unused_keys(problem, members[0]) | dict(unused) | idle).items()
        if (listed := ", ".join(f"{key}={given[key]}" for key in sorted(keys) if key in given))
    ]
    return lines + notes


def announce(notes: Sequence[str]) -> None:
    for note in dict.fromkeys(notes):
        log.warning(note)


def _unused_keys(problem: Problem, member: Member) -> dict[str, list[str]]:
    """List the settings that have no effect, grouped by the reason."""
    settings = problem.settings
    idle: dict[str, list[str]] = {}
    if settings.model.extras:
        takes = parts.open_parameters(parts.factory("model", settings.model.extras))
        takes |= {"prior_std", "learn_scale"} if "prior" in takes else set()
        keys = [f"model.{name}" for name in problem.architecture(member).offers.keys() - takes]
        if "hidden" not in takes:
            keys.append("averaging.refit_hidden")
        idle["the network has no such parameter"] = keys
    if settings.model.prior:
        idle["model.prior is set"] = ["model.prior_std", "model.learn_scale"]
    if settings.scheduler:
        idle["a scheduler is set"] = ["trainer.final_lr_ratio"]
    if settings.module:
        idle["a saved member may lack the module's own layers"] = ["elbo.tie_factor"]
    if chosen_families(settings.projection) != settings.projection.families:
        reason = f"projection._target_ is set and the list does not name {CUSTOM}"
        idle[reason] = ["projection.families"]
    if not {"ternary", "first_columns"} & set(problem.families):
        idle["no projection is ternary"] = ["projection.a"]
    if not settings.averaging.refit:
        idle["there is no second stage"] = ["averaging.refit_hidden"]
    return idle
