"""The steps that `train`, `average` and `rerun` share: check, open, search, average, compare."""

import logging
import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from rpvbnn import signals
from rpvbnn.errors import InputError
from rpvbnn.pipeline.comparators import with_comparators
from rpvbnn.pipeline.fit import check, fit_ensemble, search
from rpvbnn.sweep import provenance
from rpvbnn.sweep.agent import check_trial
from rpvbnn.sweep.config import Run, sweep_folder
from rpvbnn.sweep.folder.manifest import Manifest, inherited, lock_sweep, read_runs, record_sweep
from rpvbnn.sweep.folder.outputs import headline, scores_by_part, write_outputs
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.jobs import clear_jobs, stop_jobs
from rpvbnn.sweep.launching import Dispatcher, Work
from rpvbnn.sweep.placement import local_gpus, place_jobs
from rpvbnn.sweep.runner import FolderRunner, IncompleteError
from rpvbnn.sweep.study import write_study
from rpvbnn.sweep.summary import describe, summarise, to_score
from rpvbnn.sweep.tracking.choice import chosen_loggers
from rpvbnn.sweep.tracking.metrics import Tracking
from rpvbnn.training.checks import announce

log = logging.getLogger(__name__)


class Driver:
    """Takes a sweep's runs through its steps, in the process that the user started.

    `add` every run first. Then, inside `opened`, call `search`, `average` and `compare`.
    """

    def __init__(self, dispatcher: Dispatcher, *, allow_missing: bool = False) -> None:
        self._dispatcher = dispatcher
        self._allow_missing = allow_missing
        self._shown = sweep_folder(dispatcher.config)  # as the user wrote it, for messages
        self._root = self._shown.absolute()
        self._notes: list[str] = []
        self._failures: list[str] = []
        self._began = 0.0
        self.data = dispatcher.data
        self.runs: dict[str, Manifest] = {}
        self.summaries: dict[str, dict[str, Any]] = {}

    def add(self, name: str, manifest: Manifest, notes: Sequence[str] = ()) -> None:
        """Check a run's loggers, data and parts. Nothing is written until all runs have passed."""
        chosen_loggers(manifest.config["logger"])
        if "_target_" in manifest.config["data"] and not self._dispatcher.in_process:
            self.data.clear()  # each job reads it again, and must get the same rows
        data, problem = self.data.load(manifest.config, manifest.data_hash)
        self._notes += [*notes, *data.warnings, *problem.notes.values()]
        self._notes += check(problem, manifest.members)
        self.runs[name] = manifest

    @contextmanager
    def opened(self, *, record: bool = True, trial: bool = False) -> Iterator[None]:
        """Lock the folder, stop any jobs that outlived an earlier command, and start tracking.

        With `record`, write the sweep's manifests, or check them against those in the folder.
        The runs of an Optuna `trial` join those of other trials, and the caller holds the lock.
        """
        announce(self._notes)
        self._notes.clear()
        self._began = self._began or time.monotonic()
        with ExitStack() as held:
            if not trial:
                held.enter_context(lock_sweep(self._root))
            held.enter_context(signals.deferred())
            if record:
                record_sweep(self._root, self.runs, trial=trial)
            for name in self.runs:
                (clear_jobs if record else stop_jobs)(self._root / name)
            self._tracking = Tracking(self._root, self.runs)
            held.enter_context(self._tracking.running())
            try:
                yield
            except (IncompleteError, OSError, signals.Stopped, KeyboardInterrupt) as error:
                error.add_note(self._how_to_go_on())
                raise

    def prepare_for_grid(self) -> None:
        """Get the folder ready for the jobs of Hydra's own sweeper, which replace `search`."""
        with self.opened():
            place_jobs(self._dispatcher.config, local_gpus(self._dispatcher.config))

    def search(self) -> None:
        """Train the members of stage 1 that have no result yet.

        Runs that differ only in their averaging have the same members, which are trained once.
        """
        work: Work = {}
        copies: dict[Path, Path] = {}
        for name, manifest in self.runs.items():
            folder = self._root / name
            found = Store(folder).inventory()
            for path in found.damaged:
                log.warning("%s is damaged; its members will be trained again.", path)
                path.unlink()
            todo = [member for member in manifest.members if member not in found.results]
            if kept := len(manifest.members) - len(todo):
                finished = f"{kept} of {len(manifest.members)} members are finished"
                print(f"Resuming {self._shown / name}: {finished}.", file=sys.stderr, flush=True)
            source = next((f for f, (run, _) in work.items() if run.same_search(manifest)), None)
            if source is None:
                work[folder] = manifest, todo
            elif todo:
                copies[folder] = source
        self._failures += self._dispatcher.train(work)
        for folder, source in copies.items():
            Store(folder).copy_results(Store(source), stage=1)

    def average(self) -> None:
        """Finish every run and write its files. A run that fails does not hold up the others."""
        errors: list[InputError] = []
        for name, manifest in self.runs.items():
            signals.stop_if_signalled()
            try:
                self._average(name, manifest)
            except InputError as error:
                errors.append(error)
        failed = [f"Failed: {failure}" for failure in self._failures]
        if errors:
            self.compare()
            first = next((e for e in errors if isinstance(e, IncompleteError)), errors[0])
            for line in [str(error) for error in errors if error is not first] + failed:
                first.add_note(line)
            raise first
        announce(failed)

    def compare(self) -> None:
        """Write the study that compares the folder's runs, if it has several."""
        if "" not in self.runs:
            failed = self.runs.keys() - self.summaries.keys()
            print(write_study(self._root, self._shown, failed))

    def _average(self, name: str, manifest: Manifest) -> None:
        folder = self._root / name
        data, problem = self.data.load(manifest.config, manifest.data_hash)
        problem = problem.with_settings({"averaging.refit": False} if manifest.single else {})
        problem.search_is_trained = True
        runner = FolderRunner(folder, manifest, self._dispatcher, allow_missing=self._allow_missing)
        try:
            model = fit_ensemble(problem, manifest.members, runner)
        finally:
            self._failures += runner.failures
        signals.stop_if_signalled()
        requests = to_score(model, problem, data, runner)
        predictions = self._dispatcher.predict(folder, manifest, requests)
        if manifest.config["data"].get("name") == "file":  # whose model a like file can validate
            model = with_comparators(model, problem)
        seconds = time.monotonic() - self._began
        summary = summarise(model, data, requests, predictions, manifest, runner, seconds)
        write_outputs(folder, model, data, predictions["test"], summary)
        self.summaries[name] = summary
        print(describe(model, summary, self._shown / name), flush=True)
        scores = headline(summary) | scores_by_part(summary)
        self._tracking.finish(name, scores, model.findings.members, runner.used)
        if not runner.missing:
            Store(folder).drop_checkpoints()
        if not self._failures:
            clear_jobs(folder)

    def _how_to_go_on(self) -> str:
        folder = shlex.quote(str(self._shown))
        kept = ("results/*", "checkpoints/*", "*/results/*", "*/checkpoints/*")
        if not any(any(self._root.glob(pattern)) for pattern in kept):
            return f"No member has finished. Other settings need a folder other than {folder}."
        return (
            f"Finished members are kept. To resume, repeat the training command with "
            f"hydra.sweep.dir={folder}\n"
            f"To average those that finished: rpvbnn average {folder} --allow-missing"
        )


def plan_sweep(
    config: DictConfig,
    runs: Mapping[str, Run],
    arguments: Sequence[str],
    callbacks: Sequence[Callback] | None = None,
) -> Driver:
    """Make a driver for the runs that a training command with these `arguments` asks for."""
    check_trial(runs)
    driver = Driver(Dispatcher(config, callbacks, next(iter(runs.values())).overrides))
    root = sweep_folder(config)
    for name, run in runs.items():
        if stored := inherited(root / name, arguments, run):
            changes = "; ".join(replace(stored, config=run.config).differences(stored))
            note = f"An older rpvbnn began {root}, so it goes on with its stored settings"
            driver.add(name, stored, [f"{note}: {changes}." if changes else f"{note}."])
            continue
        data, problem = driver.data.load(run.config)
        members = {
            member for point in run.points for member in search(problem, point.dim, point.replicate)
        }
        manifest = Manifest(
            config=run.config,
            overrides=list(arguments),
            data_hash=data.hash,
            train_hash=data.train_hash,
            members=sorted(members, key=lambda member: member.order),
            single=len(members) == 1 and run.points[0].dim is not None,
            own_overrides=run.overrides,
            swept=run.swept,
            code=provenance.code(run.config),
        )
        driver.add(name, manifest)
    return driver


def reopen_sweep(config: DictConfig) -> Driver:
    """Make a driver for the runs that the sweep's folder has recorded."""
    driver = Driver(Dispatcher(config))
    for name, manifest in read_runs(sweep_folder(config)).items():
        driver.add(name, manifest)
    return driver
