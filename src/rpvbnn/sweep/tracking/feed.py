"""The logger that members train with: it appends their metrics to a file in the sweep's folder.

So a job on any launcher needs no connection, and no logger's failure can reach it.
"""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from typing import Any, NoReturn

import numpy as np
from pytorch_lightning.loggers import Logger

from rpvbnn.ensemble.members import Member
from rpvbnn.sweep.folder.tickets import FEED, Ticket
from rpvbnn.training.fits.base import Fit, Observer


class Feed(Observer):
    def __init__(self, ticket: Ticket) -> None:
        self._ticket = ticket

    def start(self, fit: Fit) -> None:
        fit.logger = FeedLogger(self._ticket, fit.members)

    def finish(self, fit: Fit) -> None:
        by_module = (
            fit.trainer.logger is fit.logger and "final/elbo" in fit.trainer.callback_metrics
        )
        if fit.logger is not None and not by_module:
            elbos = fit.elbos
            values: dict[str, Any] = {
                "final/elbo": [e.value for e in elbos],
                "final/elbo_se": [e.se for e in elbos],
            }
            fit.logger.log_metrics({**values, "epoch": fit.epoch - 1})


class FeedLogger(Logger):
    """A value is one number, or one for each member. Lightning's `epoch` counts from 0."""

    def __init__(self, ticket: Ticket, members: Sequence[Member]) -> None:
        super().__init__()
        self._ticket, self._members, self._epoch = ticket, members, 0
        self._fields = [astuple(member) for member in members]

    # Lightning puts a member's own files, such as ModelCheckpoint's, in save_dir/name/version.
    @property
    def save_dir(self) -> str:
        return str(self._ticket.folder)

    @property
    def name(self) -> str:
        return "lightning"

    @property
    def version(self) -> str:
        return self._members[0].name

    @property
    def log_dir(self) -> str:
        return str(self._ticket.folder / self.name / self.version)

    @property
    def experiment(self) -> NoReturn:
        raise AttributeError(
            "In a sweep, the loggers live in another thread or process, and get only numbers. "
            "Use self.log, or write files to trainer.logger.log_dir"
        )

    def log_hyperparams(self, *arguments: Any, **more: Any) -> None:
        """The relay logs the group's whole config."""

    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        self._epoch = int(metrics.get("epoch", self._epoch - 1)) + 1
        record = {
            "members": self._fields,
            "among": self._ticket.among,
            "epoch": self._epoch,
            "values": {
                k: np.ravel(v).astype(float).tolist() for k, v in metrics.items() if k != "epoch"
            },
        }
        with contextlib.suppress(OSError), self._ticket.path.with_suffix(FEED).open("a") as file:
            file.write(json.dumps(record) + "\n")
