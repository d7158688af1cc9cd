"""Saves a fit's state now and then, and when the job is told to stop."""

import logging
import pickle
import time
from pathlib import Path

import torch

from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.stopping import Signals, Stopped
from rpvbnn.training.fits.base import Fit, Observer

log = logging.getLogger(__name__)

_LEAST_SECONDS = 4.0
# Saving takes at most this share of the time, and a long fit need not save more often than this.
_SHARE = 0.02


class Checkpointer(Observer):
    def __init__(self, store: Store, ticket: Path, device: str, signals: Signals) -> None:
        self._store, self._ticket, self._device, self._signals = store, ticket, device, signals
        self._began = time.monotonic()
        self._due = self._began + _LEAST_SECONDS
        self._warned = False

    def start(self, fit: Fit) -> None:
        path = self._store.trainer_checkpoint(fit.members)
        try:
            torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError):
            return  # a damaged one only costs the time to train again
        fit.saved = path

    def advance(self, fit: Fit) -> None:
        try:
            self._signals.stop_if_signalled()
            if not self._ticket.exists():
                raise Stopped
        except Stopped:
            self._save(fit)
            raise
        if time.monotonic() >= self._due:
            self._save(fit)

    def _save(self, fit: Fit) -> None:
        start = time.monotonic()
        try:
            if (checkpoints := fit.checkpoints()) is not None:
                self._store.save_checkpoints(checkpoints, self._device)
            else:
                fit.trainer.save_checkpoint(
                    self._store.trainer_checkpoint(fit.members), weights_only=False
                )
        except OSError as error:
            if not self._warned:
                log.warning("A checkpoint could not be written: %s", error)
            self._warned = True
        now = time.monotonic()
        self._due = now + max(_LEAST_SECONDS, (now - start) / _SHARE, (now - self._began) * _SHARE)
