"""Turns a feed's records into the rows that loggers get: each member's, and their summaries."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rpvbnn.ensemble.members import Member

_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}


@dataclass(frozen=True)
class Point:
    """Some members' metrics after `epoch` epochs. A summary stands under no member."""

    epoch: int
    values: Mapping[Member | None, Mapping[str, float]]

    def wide(self) -> dict[str, float]:
        """One row, with a name for each series, as in `dim_10/s1-ternary-r0/train/elbo`."""
        row: dict[str, float] = {"epoch": self.epoch}
        for member, values in self.values.items():
            prefix = (
                f"dim_{member.dim}/{member.name.replace(f'-d{member.dim}-', '-')}/"
                if member
                else ""
            )
            row |= {prefix + name: value for name, value in values.items()}
        return row

    def long(self) -> Iterator[dict[str, Any]]:
        """A row for each member, with columns that say which it is."""
        for member, values in self.values.items():
            yield {"epoch": self.epoch, **(vars(member) if member else {}), **values}


class Series:
    """Of one group. A summary is over each member's latest value, at the stage's mean epoch."""

    def __init__(self) -> None:
        self._latest: dict[tuple[int, str], dict[Member, float]] = defaultdict(dict)
        self._epochs: dict[int, dict[Member, int]] = defaultdict(dict)
        self._among: dict[int, int] = {}
        self._summarised: dict[int, int] = {}

    def add(self, record: Mapping[str, Any]) -> list[Point]:
        members = [Member(*fields) for fields in record["members"]]
        values: dict[Member | None, dict[str, float]] = {}
        stage, epoch = members[0].stage, record["epoch"]
        for index, member in enumerate(members):
            values[member] = {name: column[index] for name, column in record["values"].items()}
            self._epochs[stage][member] = epoch
            for name, value in values[member].items():
                self._latest[stage, name][member] = value
        self._among[stage] = max(record["among"], len(self._epochs[stage]))
        mean_epoch = sum(self._epochs[stage].values()) // self._among[stage]
        ended = len(self._latest.get((stage, "final/elbo"), ())) == self._among[stage]
        points = [Point(epoch, values)]
        if mean_epoch > self._summarised.get(stage, 0) or ended:
            self._summarised[stage] = mean_epoch
            points.append(Point(mean_epoch, {None: self._summary(stage)}))
        return points

    def _summary(self, stage: int) -> dict[str, float]:
        summary: dict[str, float] = {}
        for (own_stage, name), by_member in self._latest.items():
            sound = {member: value for member, value in by_member.items() if math.isfinite(value)}
            if own_stage != stage or not sound:
                continue
            key, values = (
                f"stage{stage}/{name.removeprefix('train/')}",
                np.array(list(sound.values())),
            )
            summary[key] = float(values.mean())
            if name.endswith(("/elbo", "/log_loss")):
                quantiles = np.quantile(values, list(_QUANTILES.values())).tolist()
                summary |= {
                    f"{key}_{q}": value for q, value in zip(_QUANTILES, quantiles, strict=True)
                }
            if name == "train/elbo":
                summary[f"stage{stage}/leading_dim"] = max(sound, key=sound.__getitem__).dim
        return summary
