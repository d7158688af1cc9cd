"""Follows the jobs' feeds from a thread of the sweep's process, and hands them to the loggers."""

import json
import logging
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import CSVLogger, TensorBoardLogger, WandbLogger

from rpvbnn import parts
from rpvbnn.ensemble.members import MemberResult
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.sweep.folder.manifest import Manifest
from rpvbnn.sweep.folder.outputs import headline, scores_by_part
from rpvbnn.sweep.folder.tickets import FEED
from rpvbnn.sweep.tracking.choice import chosen_loggers
from rpvbnn.sweep.tracking.series import Point, Series
from rpvbnn.sweep.tracking.trackers import CsvTracker, Ending, Place, TensorBoardTracker, Tracker
from rpvbnn.sweep.tracking.wandb_run import WandbSession, WandbTracker

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.5


class Relay:
    """A logger that fails is dropped with a warning. It never fails the sweep."""

    def __init__(self, root: Path, groups: Mapping[str, Manifest]) -> None:
        self._root, self._wandb, self._lock = root, WandbSession(), threading.Lock()
        places = (Place(root, name, manifest.config) for name, manifest in groups.items())
        self._records = {place.name: _Record(place, self._wandb) for place in places}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Groups that have begun but not finished at the end are closed as failed."""
        done, error = threading.Event(), None
        thread = threading.Thread(target=self._follow, args=(done,), daemon=True)
        with ExitStack() as closing:
            closing.enter_context(self._wandb.opened(self._root))
            thread.start()
            try:
                yield
            except BaseException as raised:
                error = raised
                raise
            finally:
                done.set()
                thread.join()
                for number, record in enumerate(self._records.values()):
                    record.relay(begin=number == 0 and error is not None)
                    record.close(error)

    def finish(
        self,
        name: str,
        model: Ensemble,
        summary: Mapping[str, Any],
        results: Sequence[MemberResult],
    ) -> None:
        with self._lock:
            record = self._records.pop(name)
            record.relay(begin=True)
            ending = Ending(model, headline(summary) | scores_by_part(summary), results)
            record.each(lambda tracker: tracker.end(ending))
            record.close(None)

    def _follow(self, done: threading.Event) -> None:
        while not done.wait(_SECONDS_BETWEEN_LOOKS):
            with self._lock:
                for record in self._records.values():
                    record.relay()


class _Record:
    """One group's loggers. They begin with its first metrics."""

    def __init__(self, place: Place, wandb: WandbSession) -> None:
        self._place, self._wandb, self._series = place, wandb, Series()
        self._specs = chosen_loggers(place.config["logger"])
        self._trackers: list[Tracker] = []
        self._read: dict[Path, int] = {}

    def relay(self, *, begin: bool = False) -> None:
        points = list(self._new_points()) if self._specs or self._trackers else []
        while self._specs and (points or begin):
            spec = self._specs.pop(0)
            with self._never_fatal(spec[parts.TARGET]):
                self._trackers.append(self._begin(spec))
        if points:
            self.each(lambda tracker: tracker.log(points))

    def each(self, action: Callable[[Tracker], None]) -> None:
        working = []
        for tracker in self._trackers:
            with self._never_fatal(type(tracker.logger)):
                try:
                    action(tracker)
                except Exception as error:
                    with suppress(Exception):
                        tracker.close(error)
                    raise
                working.append(tracker)
        self._trackers = working

    def close(self, error: BaseException | None) -> None:
        self.each(lambda tracker: tracker.close(error))
        for path in self._feeds():
            path.unlink(missing_ok=True)

    def _begin(self, spec: parts.Spec) -> Tracker:
        kind = spec[parts.TARGET]
        if issubclass(kind, WandbLogger):
            return WandbTracker(spec, self._place, self._wandb)
        if issubclass(kind, TensorBoardLogger):
            return TensorBoardTracker(spec, self._place)
        return (CsvTracker if issubclass(kind, CSVLogger) else Tracker)(spec, self._place)

    def _feeds(self) -> list[Path]:
        return sorted(self._place.folder.glob(f"jobs/*{FEED}"))

    def _new_points(self) -> Iterator[Point]:
        for path in self._feeds():
            with suppress(OSError), path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                whole = file.read().rpartition(b"\n")[0]  # the last line may be half written
                self._read[path] = self._read.get(path, 0) + len(whole) + bool(whole)
                for line in whole.splitlines():
                    with suppress(ValueError, IndexError):  # cut off by a kill or a full disk
                        yield from self._series.add(json.loads(line))

    @contextmanager
    def _never_fatal(self, kind: type) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            message = "%s stopped recording %s; its files are unaffected (%s)."
            log.warning(message, kind.__name__, self._place.folder, parts.first_line(error))
