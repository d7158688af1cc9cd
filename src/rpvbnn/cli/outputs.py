"""Check the places that a command is to write to, so that it destroys nothing of the user's."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rpvbnn.errors import InputError
from rpvbnn.model.folder import FILES, OUR_REPORT, holds_model

if TYPE_CHECKING:
    from rpvbnn.display.page import Page

STDOUT = "standard output"
OVERWRITE_FLAG = {"--overwrite": "also replace files that rpvbnn did not write"}
# Every plot that a report can have, so that its file can be checked before the fit.
PLOTS = (
    *("calibration", "decision-curve", "dimension", "elbo-against-dimension", "heat-map"),
    *("how-often-each-was-chosen", "predicted-against-observed", "residuals", "risk-groups"),
    *("roc", "score-against-panel-size", "the-samples", "training-curves", "weights"),
)
# The headers of predictions, explanations, a ranking and an evaluation's scores.
_OUR_TABLE = re.compile(
    rb"sample,(prediction|risk),.+,uncertainty(,flag|,.+,group)?\r?\n|sample,explains,base,"
    rb"|rank,feature,importance,stability\b|split,contender,"
)
_EDGE = 1 << 16  # the bytes at either end of a file in which a header or a mark must lie


@dataclass(frozen=True)
class Outputs:
    """Decides which files a command may write.

    Attributes:
        inputs: The files that it reads, which are never replaced.
        overwrite: Whether it may replace other files than rpvbnn's own.
    """

    inputs: Sequence[str | Path | None]
    overwrite: bool

    def file(self, path: Path, flag: str) -> Path:
        """Refuse a path that must not be replaced. Returns it with links followed."""
        if path.exists():
            if not path.is_file():
                raise InputError(f"{flag} {path} is not a plain file. Name the file to write.")
            sources = [Path(source).expanduser() for source in self.inputs if source is not None]
            if any(source.exists() and path.samefile(source) for source in sources):
                raise InputError(f"{flag} would overwrite the input {path}. Choose another name.")
        target = path.resolve()
        if target.name.lower() in FILES and holds_model(target.parent):
            raise InputError(f"{path} belongs to the model in its folder. Choose another {flag}.")
        if path.exists() and not (self.overwrite or _is_replaceable(path)):
            raise InputError(
                f"{path} is there already, and holds something else. Choose another {flag}, "
                "or replace it with --overwrite."
            )
        check_writable(target.parent)
        return target

    def files(self, wanted: Mapping[str, Path | None]) -> dict[str, Path]:
        """Check the files that flags ask for, also against each other. Returns their real paths."""
        files: dict[str, Path] = {}
        for flag, path in wanted.items():
            if path is not None:
                target = self.file(path, flag)
                for other, taken in files.items():
                    if target.is_relative_to(taken) or taken.is_relative_to(target):
                        raise InputError(
                            f"{other} and {flag} both need {path}. Choose another name."
                        )
                files[flag] = target
        return files

    def check_plots(self, folder: Path | None, kind: str) -> None:
        """Check the files that plots may take, before it is known which there will be."""
        if folder is not None:
            for name in PLOTS:
                self.file(folder / f"{name}.{kind}", "--plots")

    def plots(self, folder: Path | None, kind: str, page: "Page") -> dict[Path, bytes]:
        """Render a page's plots, by their real paths."""
        if folder is None:
            return {}
        return {self.file(folder / n, "--plots"): plot for n, plot in page.plots(kind).items()}


def check_writable(folder: Path) -> None:
    """Refuse a folder that cannot be written to. It need not exist yet."""
    folder = folder.resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, where a folder is needed. Choose another path.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"There is no permission to write in {nearest}. Choose another path.")


def _is_replaceable(path: Path) -> bool:
    """Say whether a file is empty, or has the header or the mark of one that rpvbnn writes."""
    with path.open("rb") as file:
        head = file.read(_EDGE)
        file.seek(max(0, path.stat().st_size - _EDGE))
        tail = file.read()
    is_marked = head.startswith((b"<", b"%PDF", b"\x89PNG")) and OUR_REPORT in head + tail
    return not head or is_marked or bool(_OUR_TABLE.match(head))
