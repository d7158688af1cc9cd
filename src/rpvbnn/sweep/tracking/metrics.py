"""Jobs append their metrics to files, and a thread of the sweep's process passes them to loggers.

So a job needs no connection under any launcher, and no logger's failure can reach it.
"""

import json
import logging
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rpvbnn import parts
from rpvbnn.model.members import Member, MemberResult
from rpvbnn.sweep.agent import trial_id
from rpvbnn.sweep.folder.manifest import Manifest
from rpvbnn.sweep.tracking.choice import chosen_loggers
from rpvbnn.sweep.tracking.trackers import Metrics, TrackedRun, Tracker, WandbSession, tracker_for
from rpvbnn.training.fit import Fit, Observer

log = logging.getLogger(__name__)

METRICS_SUFFIX = ".metrics"
_POLL_SECONDS = 0.5
_FINAL = ("final/elbo", "final/elbo_se")
_QUANTILES = {"min": 0, "p10": 0.1, "median": 0.5, "p90": 0.9, "max": 1}


class MetricsWriter(Observer):
    """Gives each of a job's fits a logger that writes beside the job's file."""

    def __init__(self, job_file: Path, stage_size: int) -> None:
        self._path = job_file.with_suffix(METRICS_SUFFIX)
        self._stage_size = stage_size

    def start(self, fit: Fit) -> None:
        if not fit.members[0].variant:  # a run's charts are of its main fit
            fit.logger = _FileLogger(self._path, fit.members, self._stage_size)

    def finish(self, fit: Fit) -> None:
        done = sorted(set(range(len(fit.members))) - set(fit.unfinished))
        if fit.logger is not None and done:
            values = np.transpose([(fit.elbos[i].value, fit.elbos[i].se) for i in done])
            logger = _FileLogger(self._path, [fit.members[i] for i in done], self._stage_size)
            logger.write(dict(zip(_FINAL, values, strict=True)), fit.epoch)


class _FileLogger:
    """Appends a line of JSON for each call. A value is one number, or one for each member."""

    def __init__(self, path: Path, members: Sequence[Member], stage_size: int) -> None:
        self.folder = path.parents[1]
        self.member = members[0].name
        self._path = path
        self._header = {
            "members": [astuple(member) for member in members],
            "stage_size": stage_size,
        }
        self._epoch = 0

    def log_metrics(self, metrics: Mapping[str, Any]) -> None:
        self._epoch = int(metrics.get("epoch", self._epoch - 1)) + 1  # Lightning counts from 0
        # A module logs its ELBO after every round, and only `MetricsWriter` knows which is final.
        if values := {k: v for k, v in metrics.items() if k not in ("epoch", *_FINAL)}:
            self.write(values, self._epoch)

    def write(self, metrics: Mapping[str, Any], epoch: int) -> None:
        values = {k: np.ravel(v).astype(float).tolist() for k, v in metrics.items()}
        with suppress(OSError), self._path.open("a") as file:
            file.write(json.dumps({**self._header, "epoch": epoch, "values": values}) + "\n")


class Tracking:
    """Passes the metrics of a sweep's runs to their loggers, for as long as it is `running`."""

    def __init__(self, root: Path, runs: Mapping[str, Manifest]) -> None:
        self._wandb = WandbSession(root)
        self._lock = threading.Lock()
        self._unfinished = {
            name: _RunLoggers(TrackedRun(root, name, manifest.config, self._wandb))
            for name, manifest in runs.items()
        }

    @contextmanager
    def running(self) -> Iterator[None]:
        """If the block raises, the loggers of the runs that have not finished close as failed."""
        done = threading.Event()
        error = None
        thread = threading.Thread(target=self._follow, args=(done,), daemon=True)
        with self._wandb.opened():
            thread.start()
            try:
                yield
            except BaseException as raised:
                error = raised
                raise
            finally:
                done.set()
                thread.join()
                for number, loggers in enumerate(self._unfinished.values()):
                    loggers.update(start=number == 0 and error is not None)
                    loggers.close(error)

    def finish(
        self,
        name: str,
        scores: Mapping[str, Any],
        members: pd.DataFrame,
        results: Sequence[MemberResult],
    ) -> None:
        """Log the outcome of a run whose files have been written, and close its loggers."""
        with self._lock:
            loggers = self._unfinished.pop(name)
            loggers.update(start=True)
            loggers.each(lambda tracker: tracker.log_outcome(scores, members, results))
            loggers.close(None)

    def _follow(self, done: threading.Event) -> None:
        while not done.wait(_POLL_SECONDS):
            with self._lock:
                for loggers in self._unfinished.values():
                    loggers.update()


class _RunLoggers:
    """The loggers of one run. One that fails is dropped with a warning, and the sweep goes on."""

    def __init__(self, run: TrackedRun) -> None:
        self._run = run
        self._unstarted = chosen_loggers(run.config["logger"])
        if trial_id() and all(spec.get("mode") != "online" for spec in self._unstarted):
            log.warning("The W&B agent will get no metric. Set logger=wandb logger.mode=online.")
        self._trackers: list[Tracker] = []
        self._bytes_read: dict[Path, int] = defaultdict(int)
        self._stages: dict[int, _Stage] = defaultdict(_Stage)

    def update(self, *, start: bool = False) -> None:
        """Pass on any new metrics. The loggers start with the first of them, or with `start`."""
        new = list(self._read()) if self._unstarted or self._trackers else []
        while self._unstarted and (new or start):
            spec = self._unstarted.pop(0)
            try:
                self._trackers.append(tracker_for(spec, self._run))
            except Exception as error:
                self._warn(spec[parts.TARGET], error)
        if new:
            self.each(lambda tracker: tracker.log(new))

    def each(self, action: Callable[[Tracker], None]) -> None:
        for tracker in list(self._trackers):
            try:
                action(tracker)
            except Exception as error:
                self._trackers.remove(tracker)
                self._warn(type(tracker.logger), error)
                with suppress(Exception):
                    tracker.close(error)

    def close(self, error: BaseException | None) -> None:
        self.each(lambda tracker: tracker.close(error))
        for path in self._files():
            path.unlink(missing_ok=True)

    def _files(self) -> list[Path]:
        return sorted(self._run.folder.glob(f"jobs/*{METRICS_SUFFIX}"))

    def _read(self) -> Iterator[Metrics]:
        for path in self._files():
            with suppress(OSError), path.open("rb") as file:
                file.seek(self._bytes_read[path])
                *lines, _ = file.read().split(b"\n")  # the last one may be half written
                for line in lines:
                    self._bytes_read[path] += len(line) + 1
                    with suppress(ValueError, IndexError):  # cut off by a kill or a full disk
                        record = json.loads(line)
                        members = [Member(*fields) for fields in record["members"]]
                        yield from self._stages[members[0].stage].add(members, record)

    def _warn(self, kind: type, error: Exception) -> None:
        message = "%s stopped recording %s; its files are unaffected (%s)."
        log.warning(message, kind.__name__, self._run.folder, parts.first_line(error))


class _Stage:
    """Summarises the latest metrics of one stage's members, at the mean of their epochs."""

    def __init__(self) -> None:
        self._latest: dict[str, dict[Member, float]] = defaultdict(dict)
        self._epochs: dict[Member, int] = {}
        self._summarised_epoch = 0

    def add(self, members: Sequence[Member], record: Mapping[str, Any]) -> Iterator[Metrics]:
        """Yield the members' metrics in a line of a file, and then a summary if one is due."""
        values: dict[Member | None, dict[str, float]] = {}
        for index, member in enumerate(members):
            values[member] = {name: column[index] for name, column in record["values"].items()}
            self._epochs[member] = record["epoch"]
            for name, value in values[member].items():
                self._latest[name][member] = value
        yield Metrics(record["epoch"], values)
        size = max(record["stage_size"], len(self._epochs))
        mean_epoch = sum(self._epochs.values()) // size
        if mean_epoch > self._summarised_epoch or len(self._latest.get("final/elbo", ())) == size:
            self._summarised_epoch = mean_epoch
            yield Metrics(mean_epoch, {None: self._summary(f"stage{members[0].stage}")})

    def _summary(self, prefix: str) -> dict[str, float]:
        summary: dict[str, float] = {}
        for name, by_member in self._latest.items():
            finite = {member: value for member, value in by_member.items() if math.isfinite(value)}
            if not finite:
                continue
            key = f"{prefix}/{name.removeprefix('train/')}"
            values = np.array(list(finite.values()))
            summary[key] = float(values.mean())
            if name.endswith(("/elbo", "/log_loss")):
                quantiles = np.quantile(values, list(_QUANTILES.values())).tolist()
                summary |= {f"{key}_{q}": v for q, v in zip(_QUANTILES, quantiles, strict=True)}
            if name == "train/elbo":
                summary[f"{prefix}/leading_dim"] = max(finite, key=finite.__getitem__).dim
        return summary
