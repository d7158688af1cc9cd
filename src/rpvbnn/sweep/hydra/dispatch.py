"""Cuts members into shards, and hands them to whichever Hydra launcher was chosen."""

import sys
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from hydra.core.config_loader import ConfigLoader
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus
from hydra.experimental.callback import Callback
from hydra.types import HydraContext
from omegaconf import DictConfig

from rpvbnn.devices import usable_gpus
from rpvbnn.ensemble.members import Member
from rpvbnn.errors import InputError
from rpvbnn.parts import first_line
from rpvbnn.sweep import stopping
from rpvbnn.sweep.folder.claim import listed
from rpvbnn.sweep.folder.tickets import Ticket, wait_for, withdraw
from rpvbnn.sweep.hydra.hooks import JobHooks, Work
from rpvbnn.sweep.hydra.placement import launcher_kind, place_jobs, runs_elsewhere
from rpvbnn.sweep.hydra.stacked import count_workers
from rpvbnn.sweep.hydra.task import Task

_SHARDS_ELSEWHERE, _SHARDS_IN_REHEARSAL = 8, 2
# What a member costs besides its first layer, in projected dimensions.
_FIXED_COST = 16


class _NoCallbacks(Callback):
    """A launcher would tell callbacks of shards. `JobHooks` tells them of jobs."""


class Dispatcher:
    def __init__(
        self,
        loader: ConfigLoader,
        callbacks: Sequence[Callback],
        config: DictConfig,
        task: Task,
        overrides: Sequence[str],
    ) -> None:
        """`overrides` are those of any one job; launchers compose a config from them."""
        self.task, self._config, self._overrides = task, config, list(overrides)
        self._hooks = JobHooks(callbacks, config, task)
        context = HydraContext(loader, _NoCallbacks())  # type: ignore[arg-type]
        self._launcher = partial(Plugins.instance().instantiate_launcher, context, task, config)
        self._launcher()  # which refuses a bad config before anything is written
        self._kind, task.workspace.head_only = launcher_kind(config), runs_elsewhere(config)
        self._shards = self._count_shards()
        if self._kind == "Stacked" and config.hydra.job.chdir:
            raise InputError("hydra.job.chdir cannot be set, as stacked jobs share a process.")

    def train(self, work: Work) -> list[str]:
        """Train each folder's members, and return a line for each shard that failed."""
        shards = [
            (folder, manifest, shard)
            for folder, (manifest, members) in work.items()
            for shard in cut_shards(members, self._shards or len(members))
        ]
        if not shards:
            return []
        # A fresh name, so that a job still queued from an earlier run finds no ticket.
        launch, here = uuid.uuid4().hex[:6], self._kind == "Stacked" and self._shards == 1
        tickets = [
            Ticket(
                folder / "jobs" / f"{launch}-{n}.json",
                m.config,
                m.data_hash,
                shard,
                str(Path(str(self._config.hydra.sweep.dir)).expanduser().absolute()),
                here,
                len(work[folder][1]),
            )
            for n, (folder, m, shard) in enumerate(shards)
        ]
        if not here:
            count, stage = sum(len(t.members) for t in tickets), tickets[0].members[0].stage
            print(f"Stage {stage}: {count} members in {len(tickets)} jobs.", file=sys.stderr)
        with self._hooks.around(work):
            return self._launch(tickets)

    def _launch(self, tickets: Sequence[Ticket]) -> list[str]:
        paths = [ticket.path for ticket in tickets]
        jobs = [[*self._overrides, *ticket.overrides] for ticket in tickets]
        for ticket in tickets:
            ticket.write()
        place_jobs(self._config)
        with stopping.listening(lambda: withdraw(paths)) as signals:
            try:
                signals.stop_if_signalled()
                returns = self._launcher().launch(jobs, initial_job_idx=0)
            except Exception as error:
                # A job died, and the launcher gave up on the others. They may yet finish.
                wait_for(paths)
                return [f"the launcher reports {first_line(error)}"]
            finally:
                withdraw(paths)
                signals.stop_if_signalled()
        outcomes = [r.return_value if r.status == JobStatus.COMPLETED else "" for r in returns]
        return [
            f"job {t.path.stem} ({listed([m.name for m in t.members])}): {outcome or 'it crashed'}"
            for t, outcome in zip(tickets, outcomes, strict=True)
            if outcome is not None
        ]

    def _count_shards(self) -> int | None:
        """For each group and stage. None: one for each member."""
        config, launcher = self._config, self._config.hydra.launcher
        if config.shards is not None:
            if type(config.shards) is not int or config.shards < 1:
                raise InputError(f"shards must be an integer from 1; got {config.shards!r}.")
            return config.shards
        if self._kind == "Stacked":
            return count_workers(launcher.workers, config.trainer.accelerator)
        if self._kind == "Joblib":
            import joblib

            cards = usable_gpus(config.trainer.accelerator)
            return len(cards) or joblib.effective_n_jobs(launcher.n_jobs)
        if self._kind == "Local":
            return len(usable_gpus(config.trainer.accelerator)) or _SHARDS_IN_REHEARSAL
        return None if self._kind == "Basic" else _SHARDS_ELSEWHERE


def cut_shards(members: Sequence[Member], count: int) -> list[list[Member]]:
    """Shards of about equal work. Neighbours stay together: they share a fold's learnt bases."""
    ordered = sorted(members, key=lambda member: (member.fold or 0, member.order))
    if count >= len(ordered):
        return [[member] for member in ordered]
    costs = np.array([member.dim + _FIXED_COST for member in ordered])
    numbers = ((costs.cumsum() - costs / 2) * count // costs.sum()).astype(int)
    return [[ordered[i] for i in np.flatnonzero(numbers == n)] for n in np.unique(numbers)]
