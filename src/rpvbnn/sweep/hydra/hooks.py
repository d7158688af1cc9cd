"""Tells the user's Hydra callbacks of each job, though a launcher only ever sees shards of them."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from rpvbnn.ensemble.members import Member
from rpvbnn.parts import first_line
from rpvbnn.sweep.folder.manifest import Manifest
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.hydra.config import copy_of

Work = Mapping[Path, tuple[Manifest, Sequence[Member]]]


def callbacks_in(context: HydraContext) -> list[Callback]:
    """The very objects that Hydra built. The class that holds them is private to Hydra."""
    return list(context.callbacks.callbacks)


class JobHooks:
    """A job is one group's members of one stage, dimension and replicate."""

    def __init__(
        self, callbacks: Sequence[Callback], config: DictConfig, task: TaskFunction
    ) -> None:
        hooks = ("on_job_start", "on_job_end")
        self._callbacks = [
            callback
            for callback in callbacks
            if any(
                getattr(type(callback), hook, None) is not getattr(Callback, hook) for hook in hooks
            )
        ]
        self._config, self._task, self._count = config, task, 0

    @contextmanager
    def around(self, work: Work) -> Iterator[None]:
        """A job returns its best final ELBO, and has failed if any member lacks a result."""
        jobs = list(self._jobs(work)) if self._callbacks else []
        for _, _, config in jobs:
            self._tell(self._callbacks, "on_job_start", config=config, task_function=self._task)
        try:
            yield
        finally:
            finished = {
                folder: Store(folder).finished(work[folder][1]) for folder in {j[0] for j in jobs}
            }
            for folder, members, config in jobs:
                elbos = [finished[folder][m].elbo.value for m in members if m in finished[folder]]
                returned = _job_return(config, max(elbos) if len(elbos) == len(members) else None)
                self._tell(self._callbacks[::-1], "on_job_end", config=config, job_return=returned)

    def _jobs(self, work: Work) -> Iterator[tuple[Path, list[Member], DictConfig]]:
        for folder, (manifest, members) in work.items():
            shared = copy_of(self._config, manifest.config)
            for (stage, dim, replicate), own in groupby(sorted(members, key=_job), key=_job):
                config = copy.deepcopy(shared)
                config.projection.update(dim=dim, replicate=replicate)
                point = [
                    f"projection.dim={dim}",
                    *[f"projection.replicate={replicate}"] * bool(replicate),
                ]
                config.hydra.overrides.task = [*manifest.own_overrides, *point]
                config.hydra.job.update(id=str(self._count), num=self._count, stage=stage)
                config.hydra.runtime.output_dir = str(folder)
                self._count += 1
                yield folder, list(own), config

    @staticmethod
    def _tell(callbacks: Sequence[Callback], hook: str, **arguments: Any) -> None:
        for callback in callbacks:
            try:
                getattr(callback, hook)(**arguments)
            except Exception as error:  # as Hydra does
                message = f"Callback {type(callback).__name__}.{hook} raised {first_line(error)}"
                warnings.warn(message, stacklevel=2)


def _job(member: Member) -> tuple[int, int, int]:
    return member.stage, member.dim, member.replicate


def _job_return(config: DictConfig, elbo: float | None) -> JobReturn:
    returned = JobReturn(
        overrides=list(config.hydra.overrides.task),
        cfg=OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"]),
        hydra_cfg=OmegaConf.masked_copy(config, "hydra"),
        working_dir=str(Path.cwd()),
        task_name=config.hydra.job.name,
        status=JobStatus.FAILED if elbo is None else JobStatus.COMPLETED,
    )
    returned.return_value = RuntimeError("The job left no result.") if elbo is None else elbo
    return returned
