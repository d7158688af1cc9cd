"""The pipeline's `Runner` over one group's folder and the launcher."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rpvbnn.ensemble.members import FittedMember, Member, MemberResult
from rpvbnn.errors import InputError
from rpvbnn.sweep.folder.claim import listed
from rpvbnn.sweep.folder.manifest import Manifest
from rpvbnn.sweep.folder.store import Store
from rpvbnn.sweep.hydra.dispatch import Dispatcher

log = logging.getLogger(__name__)


class IncompleteError(InputError):
    """Some members have no result."""


class FolderRunner:
    def __init__(
        self, folder: Path, manifest: Manifest, dispatcher: Dispatcher, *, allow_missing: bool
    ) -> None:
        self._manifest, self._dispatcher, self._allow_missing = manifest, dispatcher, allow_missing
        self._store = Store(folder)
        self.found = self._store.inventory()
        self.missing: list[Member] = []
        self.used: list[MemberResult] = []
        self.failures: list[str] = []

    def run(self, members: Sequence[Member]) -> list[MemberResult]:
        if todo := [member for member in members if member not in self.found.results]:
            self.failures += self._dispatcher.train({self._store.folder: (self._manifest, todo)})
            self._store.inventory(self.found)
        return self.collect(members)

    def collect(self, members: Sequence[Member]) -> list[MemberResult]:
        """The results that the folder already holds."""
        results = self.found.results
        missing = [member for member in members if member not in results]
        if missing:
            problem = (
                f"{len(missing)} of the {len(members)} members of stage {members[0].stage} in "
                f"{self._store.folder} have no result ({listed([m.name for m in missing])})."
            )
            if self.found.damaged:
                problem += f" Damaged: {listed([path.name for path in self.found.damaged])}."
            if not self._allow_missing or len(missing) == len(members):
                raise IncompleteError(problem)
            log.warning(problem)
            self.missing += missing
        finished = [results[member] for member in members if member in results]
        self.used += sorted(finished, key=lambda result: result.member.order)
        return finished

    def load(self, member: Member) -> FittedMember:
        return self._store.load_network(member, self.found.files[member])
