"""What the command line tells every part."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Options:
    data: Path | None
    quick: bool

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full
