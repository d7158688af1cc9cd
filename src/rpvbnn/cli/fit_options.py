"""The flags of the commands that fit."""

import argparse
from typing import TYPE_CHECKING, Any

from rpvbnn.errors import InputError
from rpvbnn.methods import METHODS, method_settings

if TYPE_CHECKING:
    from rpvbnn.data.dataset import Dataset
    from rpvbnn.settings import Settings

# Listed here, as importing the settings would make help slow.
VIEWS = ("raw", "log", "rank", "sample_rank", "slope")


def add_fit_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("fitting")
    group.add_argument(
        "--method",
        choices=sorted(METHODS),
        default="guided",
        help="guided (default): projections learnt from the data; paper: random projections; "
        "vbnn: one network on all features",
    )
    group.add_argument(
        "--seed", type=int, default=0, metavar="N", help="fixes all randomness (default: 0)"
    )
    group.add_argument(
        "--class-weight", choices=["balanced"], help="give rare classes the weight of common ones"
    )
    group.add_argument(
        "--view",
        choices=VIEWS,
        help="use only this view of the values (default: those that suit them compete)",
    )
    group.add_argument(
        "--covariates",
        type=_names,
        action="extend",
        metavar="COLS",
        help="columns that every member gets as they are, such as age,sex",
    )
    group.add_argument(
        "--panel", type=int, metavar="N", help="choose N features, and fit a model of those alone"
    )
    group.add_argument(
        "--positive", metavar="CLASS", help="the class to detect (default: the second of two)"
    )
    group.add_argument(
        "--specificity",
        type=float,
        metavar="X",
        help="call the positive class at the threshold that keeps this share, such as 0.95, of "
        "the other held-out samples negative",
    )
    add_accelerator_option(group)
    group.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="change a setting, as in --set trainer.max_epochs=500 (repeatable)",
    )


def add_accelerator_option(parser: Any) -> None:
    parser.add_argument(
        "--accelerator",
        choices=["auto", "cpu", "gpu"],
        default="auto",
        help="auto (default) takes a GPU if there is one",
    )


def fit_settings(args: argparse.Namespace, method: str) -> "Settings":
    """The method's settings, as the flags change them."""
    from omegaconf import OmegaConf

    from rpvbnn.settings import flatten

    changes = {"seed": args.seed, "trainer.accelerator": args.accelerator}
    for assignment in args.set:
        malformed = InputError(f"--set takes KEY=VALUE, as in trainer.lr=0.01; got {assignment!r}.")
        if "=" not in assignment:
            raise malformed
        try:
            nested: Any = OmegaConf.to_container(OmegaConf.from_dotlist([assignment]))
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
    return method_settings(method, changes)


def chosen_positive(args: argparse.Namespace, data: "Dataset", settings: "Settings") -> int | None:
    """The index of --positive among the sorted classes. Raises unless the flags suit the data."""
    import numpy as np

    from rpvbnn.ensemble.decision import positive_class
    from rpvbnn.io.cells import cell_text
    from rpvbnn.io.names import fold

    if data.task != "classification":
        for flag in ("positive", "specificity", "class_weight"):
            if getattr(args, flag) is not None:
                name = flag.replace("_", "-")
                raise InputError(f"--{name} is for classes, and not for {data.task}. Leave it out.")
        return None
    classes = np.unique(data.labels)
    spellings = {fold(cell_text(name)): name for name in classes.tolist()}
    positive = args.positive and spellings.get(fold(args.positive), args.positive)
    cross_fitted = settings.weighting.name == "held_out"
    return positive_class(classes, positive, args.specificity, cross_fitted)


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
