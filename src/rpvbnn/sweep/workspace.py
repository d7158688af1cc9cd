"""From a group's config to its data and its `Problem`."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from rpvbnn.errors import InputError
from rpvbnn.sweep.config import Config, to_settings

if TYPE_CHECKING:
    from rpvbnn.data.splits import Splits
    from rpvbnn.ensemble.members import Member
    from rpvbnn.training.problem import Problem


class Workspace:
    """Keeps the last group's, so that a run reads its data and learns its bases only once."""

    def __init__(self) -> None:
        self._last: tuple[str, Splits, Problem] | None = None
        self.head_only = False  # the jobs run on other machines, so this one needs no GPU

    def __reduce__(self) -> tuple[Any, ...]:
        """A launcher sends it to other processes empty."""
        return Workspace, ()

    def prepare(self, config: Config, data_hash: str | None = None) -> tuple["Splits", "Problem"]:
        """With `data_hash`, insist on the very rows that the sweep began with."""
        text = json.dumps(config, sort_keys=True)
        if self._last is None or self._last[0] != text:
            self._last, settings = None, to_settings(config)
            if self.head_only and settings.trainer.accelerator != "cpu":
                settings = settings.override({"trainer.accelerator": "auto"})
            # These take seconds to import, so bad settings are reported first.
            from rpvbnn.data.sources import load_data
            from rpvbnn.training.problem import Problem

            named = [name for name in settings.preprocess.covariates if isinstance(name, str)]
            needs = {"isolate": settings.weighting.isolate, "covariates": named}
            data = load_data(config["data"], settings.seed, **needs)
            self._last = text, data, Problem(data.train, settings, validation=data.validation)
        _, data, problem = self._last
        if data_hash not in (None, data.hash):
            source = next(
                filter(None, map(config["data"].get, ("_target_", "path", "root", "name")))
            )
            raise InputError(
                f"The data in {source} has changed since the sweep began. "
                "Restore it, or start a sweep in a new folder."
            )
        return data, problem


def check_group(data: "Splits", problem: "Problem", members: Sequence["Member"]) -> list[str]:
    """Raises if the group cannot be trained. Returns what the user should be told."""
    from rpvbnn.training.checks import check_parts

    return [*data.warnings, *problem.notes.values(), *check_parts(problem, members)]
