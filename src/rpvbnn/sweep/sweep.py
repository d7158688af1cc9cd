"""One run on a sweep's folder: stage 1 for every group, then the average of each."""

import copy
import logging
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from rpvbnn.errors import InputError
from rpvbnn.sweep import stopping, tracking
from rpvbnn.sweep.dispatch import Dispatcher
from rpvbnn.sweep.folder import claim, locked
from rpvbnn.sweep.manifest import Manifest
from rpvbnn.sweep.outputs import write_index, write_outputs
from rpvbnn.sweep.preparation import prepare
from rpvbnn.sweep.runner import FolderRunner, IncompleteError
from rpvbnn.sweep.store import Store
from rpvbnn.sweep.summary import describe, summarise
from rpvbnn.sweep.tickets import clear_jobs
from rpvbnn.training import pipeline

log = logging.getLogger(__name__)


class Sweep:
    def __init__(
        self,
        root: Path,
        groups: Mapping[str, Manifest],
        dispatcher: Dispatcher,
        *,
        allow_missing: bool = False,
    ) -> None:
        """`groups` are by the names of their subfolders; a lone group has none."""
        self._shown, self._root = root.expanduser(), root.expanduser().absolute()
        self._groups, self._dispatcher, self._allow_missing = groups, dispatcher, allow_missing
        self._failures: list[str] = []
        self._summaries: dict[str, dict[str, Any]] = {}
        self._began = time.monotonic()

    @contextmanager
    def opened(self, *, new: bool = True) -> Iterator[None]:
        """Hold the folder. If `new`, record the sweep there, or check that it is the same."""
        with locked(self._root), stopping.listening():
            if new:
                claim(self._root, self._groups)
            for name in self._groups:
                clear_jobs(self._root / name)
            try:
                yield
            except BaseException as error:
                if isinstance(
                    error, IncompleteError | OSError | stopping.Stopped | KeyboardInterrupt
                ):
                    error.add_note(self._way_forward())
                for name in [name for name in self._groups if name not in self._summaries][:1]:
                    tracking.record_failure(self._root / name, self._groups[name].config, error)
                raise

    def search(self) -> None:
        """Train the members of stage 1 that have no result yet."""
        work = {}
        for name, manifest in self._groups.items():
            found = Store(self._root / name).inventory()
            for path in found.damaged:
                log.warning("%s is damaged; its members will be trained again.", path)
                path.unlink()
            todo = [member for member in manifest.members if member not in found.results]
            if kept := len(manifest.members) - len(todo):
                total = len(manifest.members)
                _tell(f"Resuming {self._shown / name}: {kept} of {total} members are finished.")
            work[self._root / name] = manifest, todo
        self._failures += self._dispatcher.train(work)

    def average(self) -> None:
        """A group that fails does not hold up the others."""
        errors: list[InputError] = []
        for name, manifest in self._groups.items():
            stopping.stop_if_signalled()
            try:
                self._average(name, manifest)
            except InputError as error:
                errors.append(error)
        if "" not in self._groups:
            write_index(self._root, {name: self._summaries.get(name) for name in self._groups})
            print(f"All groups: {self._shown / 'index.csv'}")
        failed = [f"Failed: {failure}" for failure in self._failures]
        if errors:
            incomplete = any(isinstance(error, IncompleteError) for error in errors)
            message = "\n".join([*map(str, errors), *failed])
            raise (IncompleteError if incomplete else InputError)(message) from errors[0]
        for line in failed:
            log.warning(line)

    def _average(self, name: str, manifest: Manifest) -> None:
        folder = self._root / name
        data, problem = prepare(manifest.config, manifest.data_hash)
        if manifest.lone:
            problem = copy.copy(problem)
            averaging = replace(problem.settings.averaging, refit=False)
            problem.settings = replace(problem.settings, averaging=averaging)
        runner = FolderRunner(folder, manifest, self._dispatcher, allow_missing=self._allow_missing)
        try:
            model = pipeline.average(problem, runner.collect(manifest.members), runner)
        finally:
            self._failures += runner.failures
        stopping.stop_if_signalled()
        tested = model.predict(data.test.features, model.settings.trainer.accelerator).probabilities
        summary = summarise(model, data, tested, manifest, runner, time.monotonic() - self._began)
        write_outputs(folder, model, data, tested, summary)
        self._summaries[name] = summary
        if not runner.missing:
            Store(folder).drop_checkpoints()
        if not self._failures:
            clear_jobs(folder)
        print(describe(summary, self._shown / name), flush=True)
        tracking.record(folder, manifest.config, model, summary)

    def _way_forward(self) -> str:
        folder = shlex.quote(str(self._shown))
        return (
            f"Finished members are kept. To resume, repeat the training command with "
            f"hydra.sweep.dir={folder}\n"
            f"To average those that finished: rpvbnn average {folder} --allow-missing"
        )


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
