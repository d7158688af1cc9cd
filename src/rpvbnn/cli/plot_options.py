"""The flags that save a report's plots as files."""

import argparse
from typing import TYPE_CHECKING

from rpvbnn.cli.destinations import checked_file, user_path

if TYPE_CHECKING:
    from pathlib import Path

    from rpvbnn.report.page import Page


def add_plot_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--plots", type=user_path, metavar="DIR", help="also save the report's plots in this folder"
    )
    parser.add_argument(
        "--plot-format", choices=["svg", "pdf", "png"], default="svg", help="(default: svg)"
    )


def plot_files(args: argparse.Namespace, page: "Page") -> dict["Path", bytes]:
    plots = {} if args.plots is None else page.plots(args.plot_format)
    inputs = [args.file, args.labels]
    return {checked_file(args.plots / n, "--plots", inputs): plot for n, plot in plots.items()}
