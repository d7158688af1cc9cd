"""A job trains some members of one run, and leaves their results in the run's folder.

Its file in `jobs/` says what to train, and it works only while that file exists. So removing the
file stops a job under any launcher, even a job that outlived the command that launched it.
"""

import json
import logging
import os
import pickle
import sys
import time
import traceback
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Self

import torch
from filelock import FileLock, Timeout
from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

from rpvbnn import signals
from rpvbnn.atomic import write_file
from rpvbnn.data.loading import load_data
from rpvbnn.data.splits import Splits
from rpvbnn.errors import InputError
from rpvbnn.model.members import Member
from rpvbnn.parts import first_line
from rpvbnn.pipeline.fit import prepare, search
from rpvbnn.sweep.config import Config, pop_point, to_plain, to_settings
from rpvbnn.sweep.folder.manifest import MANIFEST, read_runs
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.placement import own_gpu
from rpvbnn.sweep.predicting import answer_requests
from rpvbnn.sweep.provenance import device_name
from rpvbnn.sweep.tracking.metrics import METRICS_SUFFIX, MetricsWriter
from rpvbnn.training.fit import Fit, Observer
from rpvbnn.training.gate import device_for
from rpvbnn.training.problem import Problem
from rpvbnn.training.runner import StageProgress, train_members

log = logging.getLogger(__name__)

_STOPPED = "it was stopped"
_SECONDS_TO_STOP = 120
_LEAST_SECONDS_BETWEEN_CHECKPOINTS = 4.0
# Checkpoints take at most this share of the time, and a crash loses about this share of a long fit.
_CHECKPOINT_SHARE = 0.02


@dataclass(frozen=True)
class Job:
    path: Path  # RUN_FOLDER/jobs/NAME.json
    config: Config
    data_hash: str
    members: list[Member]  # none in a job that makes predictions
    root: str  # the whole sweep's folder, whose jobs share the GPUs
    stage_size: int  # how many of the run's members were launched together with these
    progress: bool = False  # whether it shows a progress bar

    def write(self) -> None:
        record = vars(self) | {"members": [astuple(member) for member in self.members]}
        write_file(self.path, json.dumps({k: v for k, v in record.items() if k != "path"}))

    @classmethod
    def read(cls, path: Path) -> Self:
        record = json.loads(path.read_bytes())
        members = [Member(*fields) for fields in record.pop("members")]
        return cls(path, members=members, **record)


class DataCache:
    """Keeps the latest run's data and `Problem`, so that a process prepares them only once."""

    def __init__(self, *, needs_no_gpu: bool = False) -> None:
        self._needs_no_gpu = needs_no_gpu  # as the jobs run on other machines
        self._last: tuple[str, Splits, Problem] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets an empty cache, and reads the data itself."""
        return DataCache, ()

    def clear(self) -> None:
        self._last = None

    def load(self, config: Config, data_hash: str | None = None) -> tuple[Splits, Problem]:
        """With `data_hash`, refuse any rows but those that the sweep began with."""
        text = json.dumps(config, sort_keys=True)
        if self._last is None or self._last[0] != text:
            self.clear()  # so that two data sets are never in memory at once
            settings = to_settings(config)
            if self._needs_no_gpu and settings.trainer.accelerator != "cpu":
                settings = settings.override({"trainer.accelerator": "auto"})
            named = [name for name in settings.preprocess.covariates if isinstance(name, str)]
            isolate = settings.weighting.isolate
            data = load_data(config["data"], settings.seed, isolate=isolate, covariates=named)
            self._last = text, data, prepare(data.train, settings, validation=data.validation)
        _, data, problem = self._last
        if data_hash not in (None, data.hash):
            names = map(config["data"].get, ("_target_", "path", "blocks", "root", "name"))
            own = " If it draws or splits rows at random, seed it." * ("_target_" in config["data"])
            raise InputError(
                f"The data in {next(filter(None, names))} has changed since the sweep began. "
                f"Restore it, or start a sweep in a new folder.{own}"
            )
        return data, problem


def run_job(data: DataCache, path: Path) -> str | None:
    """Return why the job failed, if it did. An exception would make launchers drop other jobs."""
    caller_handles_signals = signals.are_deferred()
    try:
        if not path.exists():
            return _STOPPED
        with signals.deferred(), FileLock(path.with_suffix(".lock")):
            job = Job.read(path)
            with own_gpu(Path(job.root)):
                if job.members:
                    _train(job, data)
                else:
                    answer_requests(path, job.config["trainer"]["accelerator"])
    except signals.Stopped:
        # A pre-empted job must leave no outcome, so that the sweep waits for SLURM to run it again.
        preempted = os.environ.get("SUBMITIT_EXECUTOR") == "slurm" and path.exists()
        if caller_handles_signals or preempted:
            raise
        return _STOPPED
    except (InputError, OSError) as error:
        return str(error)
    except Exception as error:
        with suppress(OSError):
            write_file(path.with_suffix(".log"), traceback.format_exc())
        return f"{first_line(error)} (traceback in {path.with_suffix('.log')})"
    return None


def run_grid_point(data: DataCache, hydra_job: DictConfig) -> float | None:
    """Train one point of the grid of Hydra's own sweeper as a job, and return its best ELBO."""
    hydra = HydraConfig.get()
    root = Path(hydra.runtime.cwd, Path(hydra.sweep.dir).expanduser())
    if not (root / MANIFEST).exists():
        raise InputError(
            "rpvbnn runs as a multirun. Leave hydra.mode and hydra.callbacks.average set."
        )
    config = json.loads(json.dumps(to_plain(hydra_job)))  # as a manifest would hold it
    point = pop_point(config)
    name, run = next(
        (name, run)
        for name, run in read_runs(root).items()
        if run.config == config or {*run.own_overrides} <= {*hydra.overrides.task}
    )
    store = Store(root / name)
    with own_gpu(root):
        problem = data.load(run.config, run.data_hash)[1]
        members = search(problem, point.dim, point.replicate)
        finished = store.finished(members)
        if todo := [member for member in members if member not in finished]:
            path = store.folder / "jobs" / f"{uuid.uuid4().hex[:6]}-{hydra.job.num}.json"
            Job(path, run.config, run.data_hash, todo, str(root), len(run.members)).write()
            with signals.deferred():
                # Raising would keep Hydra from the callback, which reports what is missing.
                if failure := run_job(data, path):
                    print(f"Failed: job {hydra.job.num}: {failure}", file=sys.stderr)
            path.unlink(missing_ok=True)
    return max((result.elbo.value for result in store.finished(members).values()), default=None)


def _train(job: Job, data: DataCache) -> None:
    signals.stop_if_signalled()
    _, problem = data.load(job.config, job.data_hash)
    store = Store(job.path.parents[1])
    started = job.path.with_suffix(".started")
    finished = store.finished(job.members) if started.exists() else {}  # if it was queued again
    members = [member for member in job.members if member not in finished]
    device = device_name(device_for(problem, members))
    started.touch()
    resume = store.load_checkpoints(members)
    observers = [_Checkpointer(store, job.path, device), MetricsWriter(job.path, job.stage_size)]
    with ExitStack() as closing:
        if job.progress:
            observers.append(closing.enter_context(StageProgress(members)))
        for trained in train_members(problem, members, resume=resume, observers=observers):
            store.save_results(trained, device)
            store.drop_checkpoint([result.member for result, _ in trained])
            signals.stop_if_signalled()
    if not job.progress:
        print(f"Job {job.path.stem} has finished.", file=sys.stderr, flush=True)


class _Checkpointer(Observer):
    """Saves a fit's state now and then, and when its job is told to stop."""

    def __init__(self, store: Store, job_file: Path, device: str) -> None:
        self._store = store
        self._job_file = job_file
        self._device = device
        self._began = time.monotonic()
        self._due = self._began + _LEAST_SECONDS_BETWEEN_CHECKPOINTS
        self._warned = False

    def start(self, fit: Fit) -> None:
        if fit.epoch:  # it has resumed already, or is going on to another round
            return
        path = self._store.trainer_checkpoint(fit.members)
        # A damaged checkpoint only costs the time to train again.
        with suppress(OSError, EOFError, RuntimeError, pickle.UnpicklingError):
            torch.load(path, map_location="cpu", weights_only=True)
            fit.saved = path

    def advance(self, fit: Fit) -> None:
        try:
            signals.stop_if_signalled()
            if not self._job_file.exists():
                raise signals.Stopped
        except signals.Stopped:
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
                assert fit.trainer is not None
                path = self._store.trainer_checkpoint(fit.members)
                fit.trainer.save_checkpoint(path, weights_only=False)
        except OSError as error:
            if not self._warned:
                log.warning("A checkpoint could not be written: %s", error)
            self._warned = True
        now = time.monotonic()
        pause = max((now - start) / _CHECKPOINT_SHARE, (now - self._began) * _CHECKPOINT_SHARE)
        self._due = now + max(_LEAST_SECONDS_BETWEEN_CHECKPOINTS, pause)


def cancel(job_files: Iterable[Path]) -> None:
    for path in job_files:
        path.unlink(missing_ok=True)


def wait_for(job_files: Iterable[Path], seconds: float = -1) -> None:
    """Wait until none of these jobs is running. A running job holds the lock beside its file."""
    for path in job_files:
        with FileLock(path.with_suffix(".lock"), timeout=seconds):
            pass


def stop_jobs(folder: Path) -> None:
    """Stop the jobs of any earlier command, and remove the files that they left half-written."""
    cancel(list(folder.glob("jobs/*.json")))
    try:
        wait_for(list(folder.glob("jobs/*.lock")), _SECONDS_TO_STOP)
    except Timeout:
        raise InputError(
            f"Jobs of an earlier command are still writing to {folder}. Cancel them, or wait."
        ) from None
    for kind in ("results", "checkpoints", "bases"):
        for draft in folder.glob(f"{kind}/.*.tmp"):  # as rpvbnn.atomic names them
            draft.unlink(missing_ok=True)


def clear_jobs(folder: Path) -> None:
    """Stop a run's jobs and remove their files, except for metrics that no logger has had yet."""
    stop_jobs(folder)
    for path in list(folder.glob("jobs/*")):
        if path.is_file() and path.suffix != METRICS_SUFFIX:
            path.unlink(missing_ok=True)
    with suppress(OSError):
        (folder / "jobs").rmdir()
