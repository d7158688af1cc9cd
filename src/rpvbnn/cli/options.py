"""The flags that several commands share."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rpvbnn.errors import InputError
from rpvbnn.presets import METHODS, method_settings
from rpvbnn.sweep.quoting import with_names_quoted

if TYPE_CHECKING:
    from rpvbnn.outcomes.base import Choices
    from rpvbnn.settings import Settings

# Listed here, as importing the settings would make help slow.
VIEWS = ("raw", "log", "rank", "sample_rank", "slope", "gaps")
# Flags are written as a user types them; see `add_flags`. These are the fields of `ReadOptions`.
_LABEL_FLAGS = {
    "--label COL": "the column of the labels (their row if genes are in rows): "
    "a name, a number counted from 1, or 'last'",
    "--labels FILE": "a second file with the labels: a table joined on sample id, or CLS",
    "--labels-sheet NAME": "the sheet of that file",
    "--group COL": "the column or row of patient ids, in either file, or 'none' "
    "(default: one named like patient_id, if it repeats)",
    "--batch COL": "that of the cohort, site or run, in either file",
    "--task classification|regression|survival": "what the label is: a class (default), a number, "
    "or a censored time",
    "--time COL": "for survival, the times to the event or to censoring",
    "--event COL": "for survival, 1 where the event happened; 0 in a column such as CNSR",
    "--event-value TEXT": "what means the event there, if not 1",
}
_LAYOUT_FLAGS = {
    "--dialect NAME": "the tool that wrote the table, such as maxquant, or 'none'",
    "--orientation samples-in-rows|genes-in-rows": "what a row is",
    "--separator SEP": "comma, semicolon, tab, pipe, space or a character",
    "--decimal MARK": "the decimal mark: '.' or ','",
    "--encoding NAME": "the text encoding, such as utf-8 or cp1250",
    "--header-row N": "the row of the column names, counted from 1; 0 if there is none",
    "--id-column COL": "the column that names the rows, or 'none'",
    "--sheet NAME": "a workbook's sheet, or a file in a ZIP archive",
    "--matrix NAME": "the variable, assay, layer or quantity to read; "
    "or which blocks of a MuData or MultiAssayExperiment, as in rna,protein",
    "--drop NAME": "a feature or sample to leave out (repeatable)",
    "--keep NAME": "keep a feature that is an exact copy of the outcome, or 'all' (repeatable)",
    "--categorical COL": "a feature whose numbers stand for categories (repeatable)",
    "--missing TEXT": "another spelling of a missing value, as in --missing=-999 (repeatable)",
}
_SIZE_FLAG = {
    "--max-size-mb MB": "refuse input that is larger, packed or unpacked (default: 2000)",
}
ACCELERATOR_FLAG = {"--accelerator auto|cpu|gpu": "auto (default) takes a GPU if the work is large"}
PLOT_FLAGS = {
    "--plots DIR": "also save the report's plots in this folder",
    "--plot-format svg|pdf|png": "(default: svg)",
}
REQUEST_FLAGS = {
    "--alpha ALPHA": "the share of samples whose set or interval may miss the truth (default: 0.1)",
    "--at TIMES": "for survival, the times to give and score it at, as in 12,60 "
    "(default: a typical event's)",
}
_FIT_FLAGS = {
    f"--method {'|'.join(METHODS)}": "guided (default): projections learnt from the data; "
    "evidence: sketches weighted by their evidence; paper: the published algorithm; "
    "vbnn: one network on all features; deep_ensemble: five plain ones",
    "--seed N": "fixes all randomness (default: 0)",
    "--class-weight balanced": "give rare classes the weight of common ones",
    f"--view {'|'.join(VIEWS)}": "use only this view of the values "
    "(default: those that suit them compete)",
    "--covariates COLS": "columns that the model always gets as they are, such as age,sex",
    "--panel N": "choose N features, and fit a model of those alone",
    "--positive CLASS": "the class to detect (default: of two, the one that is no control)",
    "--specificity X": "call the positive class at the threshold that keeps this share, such as "
    "0.95, of the other held-out samples negative",
    **ACCELERATOR_FLAG,
    "--set KEY=VALUE": "change a setting, as in --set trainer.max_epochs=500 (repeatable)",
}


def user_path(text: str) -> Path:
    return Path(text).expanduser()


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _times(text: str) -> tuple[float, ...]:
    try:
        return tuple(float(time) for time in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"takes numbers, as in 12,60; got {text!r}") from None


# How the value behind each placeholder is parsed. Any other stays text.
_PARSED_AS: dict[str, dict[str, Any]] = {
    **{name: {"type": int} for name in ("N", "MB")},
    **{name: {"type": float} for name in ("X", "SHARE", "ALPHA")},
    **{name: {"type": user_path} for name in ("CSV", "HTML", "DIR", "NEW_DIR")},
    "COLS": {"type": _names, "action": "extend"},
    "TIMES": {"type": _times},
}


def add_flags(parser: Any, flags: Mapping[str, str], **defaults: Any) -> None:
    """Add flags to a parser, from a mapping of each one's usage to its help.

    A usage is a switch ("--json"), a flag with its choices ("--absent mean|zero") or a flag with a
    placeholder ("--seed N"). A flag whose help ends in "(repeatable)" collects its values.
    """
    for usage, purpose in flags.items():
        name, _, value = usage.partition(" ")
        how: dict[str, Any] = {"action": "append"} if purpose.endswith("(repeatable)") else {}
        if value.isupper():
            how |= {"metavar": value, **_PARSED_AS.get(value, {})}
        else:
            how |= {"choices": value.split("|")} if value else {"action": "store_true"}
        parser.add_argument(name, help=purpose, **how)
    parser.set_defaults(**defaults)


def add_fit_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fitting")
    add_flags(group, _FIT_FLAGS, method="guided", seed=0, accelerator="auto", set=[])


def add_table_options(parser: argparse.ArgumentParser) -> None:
    add_flags(parser.add_argument_group("labels"), _LABEL_FLAGS)
    layout = parser.add_argument_group(
        "reading the files",
        "The layout is inferred unless given. A flag holds for every block, unless its value "
        "starts with the name of one, as in --sheet protein=2.",
    )
    for usage, purpose in _LAYOUT_FLAGS.items():  # as texts, which the reader sorts and checks
        name, value = usage.split()
        layout.add_argument(name, metavar=value, help=purpose, action="append")
    add_flags(layout, _SIZE_FLAG)


def fit_settings(args: argparse.Namespace) -> "Settings":
    """Return the chosen method's settings, with the changes that the flags ask for."""
    from omegaconf import OmegaConf

    from rpvbnn.settings import flatten

    changes = {"seed": args.seed, "trainer.accelerator": args.accelerator}
    for assignment in args.set:
        malformed = InputError(f"--set takes KEY=VALUE, as in trainer.lr=0.01; got {assignment!r}.")
        if "=" not in assignment:
            raise malformed
        quoted = with_names_quoted(assignment)
        try:
            nested: Any = OmegaConf.to_container(OmegaConf.from_dotlist([quoted]))
        except Exception as error:  # YAML's and OmegaConf's errors share no other base
            raise malformed from error
        if "seed" in nested:
            raise InputError("Set the seed with --seed, not with --set.")
        changes |= flatten(nested)
    if args.panel is not None and args.panel < 1:
        raise InputError(f"--panel takes a number of features, 1 or more; got {args.panel}.")
    flagged = {
        "--view": ("preprocess.views", args.view and [args.view]),
        "--covariates": ("preprocess.covariates", args.covariates),
        "--panel": ("preprocess.panel", args.panel),
    }
    for flag, (key, value) in flagged.items():
        if value and key in changes:
            raise InputError(f"{flag} and --set {key} are the same setting. Give only one.")
        changes |= {key: value} if value else {}
    return method_settings(args.method, changes)


def outcome_choices(args: argparse.Namespace) -> "Choices":
    from rpvbnn.outcomes.base import Choices

    return Choices(args.class_weight, args.positive, args.specificity)
