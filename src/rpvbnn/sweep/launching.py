"""Cut a stage's members into jobs, and run them through whichever Hydra launcher was chosen."""

import copy
import multiprocessing
import shlex
import sys
import uuid
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, TaskFunction
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from rpvbnn import signals
from rpvbnn.errors import InputError
from rpvbnn.imports import stop_postponing
from rpvbnn.model.members import Member
from rpvbnn.parts import first_line
from rpvbnn.sweep.config import config_loader, sweep_folder
from rpvbnn.sweep.folder.manifest import Manifest, listed
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.jobs import DataCache, Job, cancel, run_job, wait_for
from rpvbnn.sweep.placement import (
    count_shards,
    count_workers,
    launcher_kind,
    local_gpus,
    place_jobs,
    runs_elsewhere,
)
from rpvbnn.sweep.predicting import (
    Predictions,
    Requests,
    predict_all,
    read_predictions,
    write_requests,
)
from rpvbnn.sweep.process import environment
from rpvbnn.training.gate import is_small

# What a member costs besides its first layer, in projected dimensions.
_FIXED_COST = 16

Work = dict[Path, tuple[Manifest, Sequence[Member]]]  # the members to train, by their run's folder


class Dispatcher:
    """Has members trained by the launcher that `config`, the whole sweep's Hydra config, names.

    `callbacks` are those that Hydra has built, if it has. `overrides` are those of any one run,
    from which a launcher composes the config that it gives a job.
    """

    def __init__(
        self,
        config: DictConfig,
        callbacks: Sequence[Callback] | None = None,
        overrides: Sequence[str] = (),
    ) -> None:
        if callbacks is None:
            callbacks = [instantiate(spec) for spec in (config.hydra.callbacks or {}).values()]
        if not all(type(callback).__module__.startswith("rpvbnn.") for callback in callbacks):
            stop_postponing()
        self.config = config
        self.data = DataCache(needs_no_gpu=runs_elsewhere(config))
        self._overrides = overrides
        self._root = str(sweep_folder(config).absolute())
        task = partial(_run_launched_job, self.data)
        self._hooks = _JobHooks(callbacks, config, task)
        # The launcher gets a callback that does nothing, since `_JobHooks` calls the user's.
        context = HydraContext(config_loader(), Callback())  # type: ignore[arg-type]
        self._launcher = partial(Plugins.instance().instantiate_launcher, context, task, config)
        self._launcher()  # which refuses a bad config before anything is written
        self._stacked = launcher_kind(config) == "Stacked"
        count_shards(config, [])  # likewise
        if self._stacked and config.hydra.job.chdir:
            raise InputError("hydra.job.chdir cannot be set, as stacked jobs share a process.")

    @property
    def in_process(self) -> bool:
        """Whether every stage is sure to be one job in this process."""
        return self._stacked and count_shards(self.config, local_gpus(self.config)) == 1

    def train(self, work: Work) -> list[str]:
        """Train each run's members, and return a line for each job that failed."""
        gpus = self._gpus_for(work)
        shards = count_shards(self.config, gpus)
        progress = self._stacked and shards == 1
        # With a fresh name, a job that is still queued from an earlier command finds no file.
        launch = uuid.uuid4().hex[:6]
        jobs: list[Job] = []
        for folder, (run, todo) in work.items():
            for shard in cut_shards(todo, shards or len(todo)):
                path = folder / "jobs" / f"{launch}-{len(jobs)}.json"
                about = shard, self._root, len(todo), progress
                jobs.append(Job(path, run.config, run.data_hash, *about))
        if not jobs:
            return []
        if not progress:
            members = [member for job in jobs for member in job.members]
            stage = f"Stage {members[0].stage}"
            print(f"{stage}: {len(members)} members in {len(jobs)} jobs.", file=sys.stderr)
        with self._hooks.around(work):
            return self._run(jobs, gpus)

    def predict(self, folder: Path, run: Manifest, requests: Requests) -> Predictions:
        """Predict here or, as this may be a login node, in a job if jobs run on other machines."""
        if not runs_elsewhere(self.config):
            return predict_all(requests, run.config["trainer"]["accelerator"])
        print("Scoring the model in a job.", file=sys.stderr)
        path = folder / "jobs" / f"{uuid.uuid4().hex[:6]}-scoring.json"
        write_requests(path, requests)
        if failures := self._run([Job(path, run.config, run.data_hash, [], self._root, 0)], []):
            raise InputError(
                f"The model could not be scored; {failures[0]}. Repeat the command, or score it "
                f"on this machine: rpvbnn average {shlex.quote(self._root)}"
            )
        return read_predictions(path)

    def _gpus_for(self, work: Work) -> list[str]:
        """List the `local_gpus`, or none if every run's members would stay on the CPU anyway."""
        # Counting GPUs does not start CUDA, as asking which are usable does.
        if self.config.trainer.accelerator == "auto" and torch.cuda.device_count():
            stages = ((run, todo) for run, todo in work.values() if todo)
            if all(is_small(self.data.load(r.config, r.data_hash)[1], todo) for r, todo in stages):
                return []
        return local_gpus(self.config)

    def _run(self, jobs: Sequence[Job], gpus: Sequence[str]) -> list[str]:
        paths = [job.path for job in jobs]
        with signals.deferred(on_signal=lambda: cancel(paths)):
            for job in jobs:
                job.write()
            place_jobs(self.config, gpus)
            try:
                signals.stop_if_signalled()
                failures = self._run_stacked(paths, gpus) if self._stacked else self._launch(paths)
            except Exception as error:
                wait_for(paths)  # the launcher has given up on the other jobs, which may yet finish
                return [f"the launcher reports {first_line(error)}"]
            finally:
                cancel(paths)
        return [
            f"{_title(job)}: {failure}"
            for job, failure in zip(jobs, failures, strict=True)
            if failure is not None
        ]

    def _run_stacked(self, paths: Sequence[Path], gpus: Sequence[str]) -> list[str | None]:
        """Run the jobs in this process, or in one for each GPU, without composing their configs."""
        run = partial(run_job, self.data)
        workers = min(count_workers(self.config, gpus), len(paths))
        variables = {str(name): str(value) for name, value in self.config.hydra.job.env_set.items()}
        with environment(**variables):
            if workers == 1:
                return [run(path) for path in paths]
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
            threads = max(1, torch.get_num_threads() // workers)
            with ProcessPoolExecutor(workers, context, _set_threads, (threads,)) as pool:
                return list(pool.map(run, paths))

    def _launch(self, paths: Sequence[Path]) -> list[str | None]:
        jobs = [[*self._overrides, *_overrides_for(path)] for path in paths]
        returns = self._launcher().launch(jobs, initial_job_idx=0)
        return [
            r.return_value if r.status == JobStatus.COMPLETED else "it crashed" for r in returns
        ]


def cut_shards(members: Sequence[Member], count: int) -> list[list[Member]]:
    """Cut members into shards of about equal work. A fold's stay together, as they share bases."""
    ordered = sorted(members, key=lambda member: (member.fold or 0, member.order))
    if count >= len(ordered):
        return [[member] for member in ordered]
    costs = np.array([member.dim + _FIXED_COST for member in ordered])
    numbers = ((costs.cumsum() - costs / 2) * count // costs.sum()).astype(int)
    return [[ordered[i] for i in np.flatnonzero(numbers == n)] for n in np.unique(numbers)]


def _title(job: Job) -> str:
    names = listed([member.name for member in job.members])
    return f"job {job.path.stem}" + f" ({names})" * bool(job.members)


def _run_launched_job(data: DataCache, config: DictConfig) -> str | None:
    return run_job(data, Path(config.job_file))


def _overrides_for(job_file: Path) -> list[str]:
    paths = {"hydra.sweep.dir": job_file.parents[1], "+job_file": job_file}
    return [f"{k}={QuotedString(str(p), Quote.single).with_quotes()}" for k, p in paths.items()]


def _set_threads(count: int) -> None:
    torch.set_num_threads(count)  # which cannot be pickled itself


class _JobHooks:
    """Calls `on_job_start` and `on_job_end` of the user's Hydra callbacks.

    They expect a Hydra job for each dimension and replicate, however the members are cut.
    """

    def __init__(
        self, callbacks: Sequence[Callback], config: DictConfig, task: TaskFunction
    ) -> None:
        self._callbacks = [callback for callback in callbacks if _has_job_hooks(callback)]
        self._config = config
        self._task = task
        self._count = 0

    @contextmanager
    def around(self, work: Work) -> Iterator[None]:
        """A Hydra job returns its best final ELBO, and has failed if a member has no result."""
        jobs = list(self._hydra_jobs(work)) if self._callbacks else []
        for _, _, config in jobs:
            _call(self._callbacks, "on_job_start", config=config, task_function=self._task)
        try:
            yield
        finally:
            found = {folder: Store(folder).inventory().results for folder in work if jobs}
            for folder, members, config in jobs:
                elbos = [found[folder][m].elbo.value for m in members if m in found[folder]]
                returned = _job_return(config, max(elbos) if len(elbos) == len(members) else None)
                _call(self._callbacks[::-1], "on_job_end", config=config, job_return=returned)

    def _hydra_jobs(self, work: Work) -> Iterator[tuple[Path, list[Member], DictConfig]]:
        point_of = attrgetter("stage", "dim", "replicate")
        hydra = OmegaConf.to_container(self._config.hydra, resolve=False)
        for folder, (run, members) in work.items():
            shared = OmegaConf.create({**run.config, "hydra": hydra})
            OmegaConf.copy_cache(self._config, shared)  # which holds ${now:...}
            main_fit = sorted((m for m in members if not m.variant), key=point_of)
            for (stage, dim, replicate), own in groupby(main_fit, point_of):
                config = copy.deepcopy(shared)
                config.projection.update(dim=dim, replicate=replicate)
                config.hydra.overrides.task = [*run.own_overrides, f"projection.dim={dim}"]
                if replicate:
                    config.hydra.overrides.task.append(f"projection.replicate={replicate}")
                config.hydra.job.update(id=str(self._count), num=self._count, stage=stage)
                config.hydra.runtime.output_dir = str(folder)
                self._count += 1
                yield folder, list(own), config


def _has_job_hooks(callback: Callback) -> bool:
    hooks = ("on_job_start", "on_job_end")
    return any(getattr(type(callback), hook, None) is not getattr(Callback, hook) for hook in hooks)


def _call(callbacks: Sequence[Callback], hook: str, **arguments: Any) -> None:
    for callback in callbacks:
        try:
            getattr(callback, hook)(**arguments)
        except Exception as error:  # which Hydra too would turn into a warning
            message = f"Callback {type(callback).__name__}.{hook} raised {first_line(error)}"
            warnings.warn(message, stacklevel=2)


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
