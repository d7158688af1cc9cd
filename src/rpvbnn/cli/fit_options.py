"""The flags of the commands that fit."""

import argparse
from typing import TYPE_CHECKING, Any

from rpvbnn.errors import InputError
from rpvbnn.methods import METHODS, method_settings

if TYPE_CHECKING:
    from rpvbnn.settings import Settings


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
    return method_settings(method, changes)
