"""One run on a sweep's folder: stage 1 for every group, then the average of each."""

import copy
import logging
import shlex
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from rpvbnn.ensemble.members import Member
from rpvbnn.errors import InputError
from rpvbnn.sweep import stopping
from rpvbnn.sweep.folder.claim import claim, locked
from rpvbnn.sweep.folder.manifest import Manifest
from rpvbnn.sweep.folder.outputs import write_outputs
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.folder.tickets import clear_jobs, stop_jobs
from rpvbnn.sweep.hydra.dispatch import Dispatcher
from rpvbnn.sweep.runner import FolderRunner, IncompleteError
from rpvbnn.sweep.study import write_study
from rpvbnn.sweep.summary import describe, summarise
from rpvbnn.sweep.tracking.relay import Relay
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
        """`groups` are by the names of their subfolders; a sweep's only group has none."""
        self._shown, self._root = root.expanduser(), root.expanduser().absolute()
        self._groups, self._dispatcher, self._allow_missing = groups, dispatcher, allow_missing
        self._relay = Relay(self._root, groups)
        self._failures: list[str] = []
        self.workspace = dispatcher.task.workspace
        self.summaries: dict[str, dict[str, Any]] = {}
        self.began = time.monotonic()

    @contextmanager
    def opened(self, *, new: bool = True, joining: bool = False) -> Iterator[None]:
        """Hold the folder. If `new`, record the sweep there, or check that it is the same.

        Groups that are `joining` go beside those of a folder that the caller holds already.
        """
        with ExitStack() as held:
            if not joining:
                held.enter_context(locked(self._root))
            self._signals = held.enter_context(stopping.listening())
            if new:
                claim(self._root, self._groups, joining=joining)
            for name in self._groups:
                (clear_jobs if new else stop_jobs)(self._root / name)
            held.enter_context(self._relay.running())
            try:
                yield
            except (IncompleteError, OSError, stopping.Stopped, KeyboardInterrupt) as error:
                error.add_note(self._way_forward())
                raise

    def search(self) -> None:
        """Train the members of stage 1 that have no result yet.

        Groups that differ only in what follows the search share it.
        """
        work: dict[Path, tuple[Manifest, list[Member]]] = {}
        twins: dict[Path, Path] = {}
        for name, manifest in self._groups.items():
            found = Store(self._root / name).inventory()
            for path in found.damaged:
                log.warning("%s is damaged; its members will be trained again.", path)
                path.unlink()
            todo = [member for member in manifest.members if member not in found.results]
            if kept := len(manifest.members) - len(todo):
                total = len(manifest.members)
                _tell(f"Resuming {self._shown / name}: {kept} of {total} members are finished.")
            twin = next((f for f, (other, _) in work.items() if other.same_search(manifest)), None)
            if twin is None:
                work[self._root / name] = manifest, todo
            elif todo:
                twins[self._root / name] = twin
        self._failures += self._dispatcher.train(work)
        for folder, twin in twins.items():
            Store(folder).adopt(Store(twin), stage=1)

    def average(self) -> None:
        """A group that fails does not hold up the others."""
        errors: list[InputError] = []
        for name, manifest in self._groups.items():
            self._signals.stop_if_signalled()
            try:
                self._average(name, manifest)
            except InputError as error:
                errors.append(error)
        failed = [f"Failed: {failure}" for failure in self._failures]
        if errors:
            self.compare()
            incomplete = any(isinstance(error, IncompleteError) for error in errors)
            message = "\n".join([*map(str, errors), *failed])
            raise (IncompleteError if incomplete else InputError)(message) from errors[0]
        for line in failed:
            log.warning(line)

    def compare(self) -> None:
        """Set the folder's groups side by side, if it has several."""
        if "" not in self._groups:
            print(
                write_study(
                    self._root, self._shown, failed=self._groups.keys() - self.summaries.keys()
                )
            )

    def _average(self, name: str, manifest: Manifest) -> None:
        folder = self._root / name
        data, problem = self.workspace.prepare(manifest.config, manifest.data_hash)
        if manifest.single:
            problem = copy.copy(problem)
            problem.settings = problem.settings.override({"averaging.refit": False})
        runner = FolderRunner(folder, manifest, self._dispatcher, allow_missing=self._allow_missing)
        try:
            model = pipeline.average(
                problem, runner.collect(manifest.members), runner, progress=True
            )
        finally:
            self._failures += runner.failures
        self._signals.stop_if_signalled()
        tested = model.predict(data.test.features, model.settings.trainer.accelerator)
        seconds = time.monotonic() - self.began
        summary = summarise(model, data, tested.predictive, manifest, runner, seconds)
        write_outputs(folder, model, data, tested, summary)
        self.summaries[name] = summary
        print(describe(summary, self._shown / name), flush=True)
        self._relay.finish(name, model, summary, runner.used)
        if not runner.missing:
            Store(folder).drop_checkpoints()
        if not self._failures:
            clear_jobs(folder)

    def _way_forward(self) -> str:
        folder = shlex.quote(str(self._shown))
        kept = ("results/*", "checkpoints/*", "*/results/*", "*/checkpoints/*")
        if not any(any(self._root.glob(pattern)) for pattern in kept):
            return f"No member has finished. Other settings need a folder other than {folder}."
        return (
            f"Finished members are kept. To resume, repeat the training command with "
            f"hydra.sweep.dir={folder}\n"
            f"To average those that finished: rpvbnn average {folder} --allow-missing"
        )


def _tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
