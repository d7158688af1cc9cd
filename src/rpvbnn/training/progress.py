"""A progress bar on stderr for one stage, over all of its stacks."""

import sys
from collections.abc import Sequence
from typing import Any

import pytorch_lightning as pl
from tqdm import tqdm

from rpvbnn.ensemble.members import Member
from rpvbnn.training.module import StackModule


class StageProgress(pl.Callback):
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

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *rest: Any) -> None:
        assert isinstance(module, StackModule)
        done = self._finished + len(module.members) * module.epoch / module.schedule.epochs
        self._bar.update(done - self._bar.n)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._finished += len(module.members)
