"""Measure speed and memory, and print the results as Markdown. Use a quiet machine.

python -m benchmarks.speed [PART ...] [--data DIR] [--quick]
"""

import argparse
import importlib
import shlex
import sys
from pathlib import Path

from benchmarks.timing.markdown import hardware
from benchmarks.timing.options import Options
from rpvbnn.errors import InputError

# Each is a module of benchmarks.timing with a function `report`.
PARTS = {
    "steps": "one CPU step of 99 members, beside the baselines and the floor",
    "startup": "rpvbnn --help",
    "release": "a warm fit, the README's sweep, fit and predict, as ratios to the latest release",
    "ways": "the sweep's first stage fused, as an autograd stack, and in a Trainer a member",
    "extensions": "the README's sweep with clipping, early stopping, a network and a loss",
    "guided": "a warm guided fit, beside its peers",
    "large": "the guided method on sparse, long and very wide tables",
    "wide": "time and memory of 256 members on a 200 x 200,000 table",
    "scaling": "the cost of ten times the rows, features or members",
    "mnist": "the memory of both stages on MNIST (needs --data)",
    "gpu": "the README's sweep on a GPU and, with --data, MNIST's second stage",
}
DEFAULT = ("steps", "startup", "release", "ways", "extensions", "guided", "gpu")


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.speed",
        description=__doc__.splitlines()[0],
        epilog="parts:\n" + "\n".join(f"  {name:9}{text}" for name, text in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"default: {' '.join(DEFAULT)}")
    parser.add_argument("--data", type=Path, metavar="DIR", help="holds MNIST/ and wide/")
    parser.add_argument("--quick", action="store_true", help="shrink the work, to see that it runs")
    arguments = parser.parse_args()
    for part in set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {part!r}; choose from {', '.join(PARTS)}")
    if "mnist" in arguments.parts and arguments.data is None:
        parser.error("mnist needs --data DIR")

    print(f"`{shlex.join([*parser.prog.split(), *sys.argv[1:]])}` on {hardware()}.", flush=True)
    if arguments.quick:
        print("\nThe work was shrunk by `--quick`, so these figures mean nothing.")
    options = Options(arguments.data, arguments.quick)
    for part in arguments.parts or DEFAULT:
        try:
            report = importlib.import_module(f"benchmarks.timing.{part}").report(options)
        except InputError as error:
            sys.exit(f"error: {error}")
        print(f"\n{report}", flush=True)


if __name__ == "__main__":
    main()
