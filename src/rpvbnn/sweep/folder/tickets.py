"""A ticket is a file that tells one job its shard of members.

A job works only while its ticket exists. That is how a run stops its jobs on any launcher, and how
a new run stops those that a killed one left behind.
"""

import json
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Self

from filelock import BaseFileLock, FileLock, Timeout
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from rpvbnn.atomic import write_file
from rpvbnn.ensemble.members import Member
from rpvbnn.errors import InputError
from rpvbnn.sweep.config import Config

FEED = ".feed"  # beside a ticket: its members' metrics, for the loggers

_SECONDS_TO_STOP = 120
_DRAFT = "*.tmp"  # as rpvbnn.atomic names them


@dataclass(frozen=True)
class Ticket:
    path: Path  # FOLDER/jobs/NAME.json
    config: Config
    data_hash: str
    members: list[Member]
    root: str  # the whole sweep's folder, whose jobs share the GPUs
    progress: bool
    among: int  # how many of the group's members were launched with these

    @property
    def folder(self) -> Path:
        return self.path.parents[1]

    @property
    def overrides(self) -> list[str]:
        """What the job's Hydra config needs to find the ticket."""
        paths = {"hydra.sweep.dir": self.folder, "+ticket": self.path}
        return [f"{k}={QuotedString(str(p), Quote.single).with_quotes()}" for k, p in paths.items()]

    def write(self) -> None:
        record = vars(self) | {"members": [astuple(member) for member in self.members]}
        write_file(self.path, json.dumps({k: v for k, v in record.items() if k != "path"}))

    @classmethod
    def read(cls, path: Path) -> Self:
        record = json.loads(path.read_bytes())
        members = [Member(*fields) for fields in record.pop("members")]
        return cls(path, members=members, **record)


def ticket_in(overrides: Sequence[str]) -> Path | None:
    """The inverse of `Ticket.overrides`, if they are at the end of `overrides`."""
    if not overrides or not overrides[-1].startswith("+ticket="):
        return None
    return Path(str(OverridesParser.create().parse_overrides([overrides[-1]])[0].value()))


def at_work(ticket: Path) -> BaseFileLock:
    """The lock that a job holds while it runs."""
    return FileLock(ticket.with_suffix(".lock"))


def withdraw(tickets: Iterable[Path]) -> None:
    for ticket in tickets:
        ticket.unlink(missing_ok=True)


def wait_for(tickets: Iterable[Path], seconds: float = -1) -> None:
    for ticket in tickets:
        with at_work(ticket).acquire(timeout=seconds):
            pass


def stop_jobs(folder: Path) -> None:
    """Stop any earlier run's jobs, and remove what it left half-written."""
    withdraw(list(folder.glob("jobs/*.json")))
    try:
        wait_for(list(folder.glob("jobs/*.lock")), _SECONDS_TO_STOP)
    except Timeout:
        raise InputError(
            f"Jobs of an earlier run are still writing to {folder}. Cancel them, or wait."
        ) from None
    for draft in folder.glob(f".model.{_DRAFT}"):
        shutil.rmtree(draft, ignore_errors=True)
    for kind in ("results", "checkpoints", "bases"):
        for draft in folder.glob(f"{kind}/.*.{_DRAFT}"):
            draft.unlink(missing_ok=True)


def clear_jobs(folder: Path) -> None:
    """Also remove their working files, but for metrics that no logger has had yet."""
    stop_jobs(folder)
    for path in list(folder.glob("jobs/*")):
        if path.is_file() and path.suffix != FEED:
            path.unlink(missing_ok=True)
    with suppress(OSError):
        (folder / "jobs").rmdir()
