"""`rpvbnn rerun`: repeat a run from what its folder recorded."""

import argparse

from rpvbnn.cli.destinations import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=user_path, metavar="DIR", help="the run's folder; its config is run as code"
    )
    parser.add_argument(
        "overrides",
        nargs="*",
        metavar="KEY=VALUE",
        help="such as data.path=moved.csv, logger=none or hydra/launcher=joblib",
    )
    parser.add_argument(
        "--out",
        type=user_path,
        metavar="NEW_DIR",
        help="where to write (default: a new folder in outputs/)",
    )
    parser.set_defaults(trailing="overrides")


def run(args: argparse.Namespace) -> None:
    from rpvbnn.sweep.main import as_command
    from rpvbnn.sweep.rerun import rerun_folder

    with as_command():
        rerun_folder(args.folder, args.out, args.overrides)
