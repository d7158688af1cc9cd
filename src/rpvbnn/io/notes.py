"""What the reader has to say about a file."""

from collections.abc import Iterable

from rpvbnn.errors import InputError
from rpvbnn.io.names import examples, find_name, unknown_name

WARNING = "Warning: "
_NAMES_SHOWN = 12


class Notes(list[str]):
    """Sentences for the user, and the full lists of the names that they cut short."""

    def __init__(self) -> None:
        super().__init__()
        self.left_out: dict[str, list[str]] = {}

    def warn(self, sentence: str) -> None:
        self.append(WARNING + sentence)

    def leave_out(self, what: str, names: Iterable[object], advice: str = "") -> None:
        if texts := [str(name) for name in names]:
            self.left_out.setdefault(what, []).extend(texts)
            self.append(f"{what}: {examples(texts, _NAMES_SHOWN)}{advice and f' ({advice})'}.")


def choose(names: list[str], kind: str, wanted: str | None, notes: Notes) -> str:
    """The matrix, assay or quantity that --matrix names, or else the first."""
    if not names:
        raise InputError(f"The file holds no {kind}. Save it with its values.")
    at = 0 if wanted is None else find_name(wanted, names, "--matrix")
    if at is None:
        raise unknown_name(str(wanted), names, "--matrix")
    if others := names[:at] + names[at + 1 :]:
        notes.append(
            f"The {kind} {names[at]!r} was read, and not {examples(others, 8)} (--matrix)."
        )
    return names[at]
