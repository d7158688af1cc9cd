"""Saves a stack's state now and then, and when the job is told to stop."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as pl
from pytorch_lightning.utilities.exceptions import SIGTERMException

from rpvbnn.ensemble.members import Member
from rpvbnn.sweep import stopping
from rpvbnn.sweep.store import Store
from rpvbnn.training.module import Checkpoint

log = logging.getLogger(__name__)

_LEAST_SECONDS = 2.0
# Saving takes at most this share of the time, and a long fit need not save more often than this.
_SHARE = 0.02


class Checkpointer(pl.Callback):
    def __init__(self, store: Store, ticket: Path, device: str) -> None:
        self._store, self._ticket, self._device = store, ticket, device
        self._began = time.monotonic()
        self._due = self._began + _LEAST_SECONDS
        self._warned = False

    def load(self, members: Sequence[Member]) -> dict[Member, Checkpoint]:
        return {
            member: Checkpoint(fitted, state["moments"], state["epoch"].item(), state["curve"])
            for member, (fitted, state) in self._store.load_checkpoints(members).items()
        }

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *rest: Any) -> None:
        stopping.stop_if_signalled()
        if not self._ticket.exists():
            raise stopping.Stopped
        if time.monotonic() >= self._due:
            self._save(module)

    def on_exception(self, trainer: pl.Trainer, module: Any, exception: BaseException) -> None:
        # Only these two are raised between steps; any other may have left a step half done.
        if isinstance(exception, stopping.Stopped | SIGTERMException):
            self._save(module)

    def _save(self, module: Any) -> None:
        start = time.monotonic()
        snapshots = {
            member: (
                c.fitted,
                {"moments": c.moments, "epoch": np.array([c.epoch]), "curve": c.curve},
            )
            for member, c in module.checkpoints().items()
        }
        try:
            self._store.save_checkpoint(snapshots, self._device)
        except OSError as error:
            if not self._warned:
                log.warning("A checkpoint could not be written: %s", error)
            self._warned = True
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS, (now - start) / _SHARE, (now - self._began) * _SHARE)
