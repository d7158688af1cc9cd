"""The settings of `read_table`."""

import codecs
from dataclasses import dataclass, fields

from rpvbnn.errors import InputError

SAMPLES_IN_ROWS = "samples-in-rows"
GENES_IN_ROWS = "genes-in-rows"
NO_DIALECT = "none"
TASKS = ("classification", "regression", "survival")
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "pipe": "|", "space": " "}

_LISTS = ("drop", "categorical", "missing")
_WHOLE_NUMBERS = {"header_row": 0, "max_size_mb": 1}  # with their least values


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Where the labels are, and overrides for what is inferred. None means "infer it".

    Attributes:
        label: The column of the labels, or their row when genes are in rows.
        labels: A second file with the labels: a table joined on sample id, or a CLS file.
        group: The column or row of patient ids, in either file.
        batch: That of the cohort, site or run, in either file.
        task: "classification", "regression" or "survival".
        time: For survival, the column of the times, in place of `label`.
        event: The column that says whether each time ended in the event.
        event_value: The value there that means the event, unless that is 1 or true.
        dialect: The tool that wrote the table, or "none" for a plain table.
        orientation: "samples-in-rows" or "genes-in-rows".
        separator: One character, or "tab", "semicolon", "comma", "pipe" or "space".
        decimal: "." or ",".
        encoding: The name of a text encoding.
        header_row: The row of the column names, counted from 1; 0 if there is none.
        id_column: The column that names the rows, or "none".
        sheet: A workbook's sheet, by name or number; or a file in a ZIP archive.
        labels_sheet: The same for the labels file.
        matrix: The variable, assay, layer or quantity to read, in a file that has several.
        drop: Features or samples to leave out.
        categorical: Features whose values are categories, even if they are numbers.
        missing: Further spellings of a missing value.
        max_size_mb: The limit on the file, its unpacked content and its cells at 8 bytes each.
    """

    label: str | None = None
    labels: str | None = None
    group: str | None = None
    batch: str | None = None
    task: str | None = None
    time: str | None = None
    event: str | None = None
    event_value: str | None = None
    dialect: str | None = None
    orientation: str | None = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    id_column: str | None = None
    sheet: str | None = None
    labels_sheet: str | None = None
    matrix: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    max_size_mb: int = 2000

    def __post_init__(self) -> None:
        for field in fields(self):
            object.__setattr__(self, field.name, _plain(field.name, getattr(self, field.name)))
        self._settle_task()
        if self.orientation not in (None, SAMPLES_IN_ROWS, GENES_IN_ROWS):
            raise InputError(
                f"--orientation must be {SAMPLES_IN_ROWS} or {GENES_IN_ROWS}, "
                f"not {self.orientation!r}."
            )
        object.__setattr__(self, "dialect", self.dialect and self.dialect.lower())
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be '.' or ',', not {self.decimal!r}.")
        if self.separator is not None:
            character = SEPARATORS.get(self.separator, self.separator).replace("\\t", "\t")
            if len(character) != 1 or character in '"\r\n':
                raise InputError(
                    f"--separator must be one character or one of {', '.join(SEPARATORS)}, "
                    f"not {self.separator!r}."
                )
            object.__setattr__(self, "separator", character)
        if self.encoding is not None:
            try:
                codecs.lookup(self.encoding)
            except LookupError:
                raise InputError(
                    f"--encoding {self.encoding!r} is not known. Try utf-8, utf-16 or cp1252."
                ) from None

    @property
    def asides(self) -> dict[str, str]:
        """The columns beside the label that are no features, by their flags."""
        named = {"--group": self.group, "--batch": self.batch, "--event": self.event}
        return {flag: name for flag, name in named.items() if name is not None}

    def _settle_task(self) -> None:
        """The times are read as the label."""
        survival = self.task == "survival" or (self.time, self.event) != (None, None)
        if self.task not in (None, *TASKS):
            raise InputError(f"--task must be one of {', '.join(TASKS)}, not {self.task!r}.")
        if survival and (None in (self.time, self.event) or self.task not in (None, "survival")):
            raise InputError("Survival takes both --time and --event, and no other --task.")
        if survival and self.label not in (None, self.time):
            raise InputError("--time and --event are the outcome, so leave --label out.")
        if self.event_value is not None and not survival:
            raise InputError("--event-value is for --event, which is not given.")
        if survival:
            object.__setattr__(self, "task", "survival")
            object.__setattr__(self, "label", self.time)


def _plain(name: str, value: object) -> object:
    """The field's own type, from the numbers, paths and lists that a configuration gives."""
    if name in _LISTS:
        items = [value] if isinstance(value, str | int | float) else value or ()
        return tuple(str(item) for item in items)  # type: ignore[attr-defined]
    if value is None and name != "max_size_mb":
        return None
    if name not in _WHOLE_NUMBERS:
        return str(value)
    if not isinstance(value, int) or value < _WHOLE_NUMBERS[name]:
        raise InputError(
            f"--{name.replace('_', '-')} must be a whole number of at least "
            f"{_WHOLE_NUMBERS[name]}, not {value!r}."
        )
    return value
