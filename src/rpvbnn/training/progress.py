"""A progress bar on stderr for one stage, over all of its fits."""

import sys
from collections.abc import Sequence

from tqdm import tqdm

from rpvbnn.ensemble.members import Member
from rpvbnn.training.fits.base import Fit, Observer


class StageProgress(Observer):
    """Use as a context manager around `train_members`."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._finished = 0
        self._bar = tqdm(
            total=len(members),
            desc=f"Stage {members[0].stage}, {len(members)} member{'s' * (len(members) > 1)}",
            bar_format="{desc}: {percentage:3.0f}%|{bar:25}| {elapsed}<{remaining}",
            # A log file gets a line now and then, not ten a second.
            mininterval=0.1 if sys.stderr.isatty() else 10,
        )

    def __enter__(self) -> "StageProgress":
        return self

    def __exit__(self, *error: object) -> None:
        self._bar.close()

    def advance(self, fit: Fit) -> None:
        done = self._finished + len(fit.members) * fit.epoch / fit.schedule.epochs
        self._bar.update(done - self._bar.n)

    def finish(self, fit: Fit) -> None:
        self._finished += len(fit.members)
        self._bar.update(self._finished - self._bar.n)
