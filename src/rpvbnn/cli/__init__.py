"""The `rpvbnn` command. Its modules import nothing heavy until they run, so that help is quick."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rpvbnn import __version__
from rpvbnn.cli import average, evaluate, example, fit, inspect, predict, rerun
from rpvbnn.errors import InputError

_COMMANDS = {
    "example": (example, "write an example study, to try the other commands on"),
    "inspect": (inspect, "show how a table is read"),
    "fit": (fit, "fit a model to a table; save it with a report"),
    "predict": (predict, "predict new samples with a saved model; with labels, validate it"),
    "evaluate": (evaluate, "score the method and the usual models on repeated splits"),
    "average": (average, "average a sweep's members again, or merge several sweeps"),
    "rerun": (rerun, "repeat a run from what it recorded, and say what differs"),
}
_EXAMPLE = """\
example:
  rpvbnn example
  rpvbnn fit study.csv --label diagnosis --batch site --out model
  rpvbnn predict model validation.csv --out predictions.csv

`rpvbnn COMMAND --help` lists a command's options."""


def program(*command: str) -> None:
    """The entry point of a process of our own."""
    # Collecting over the imports' many objects would cost seconds, and again at exit.
    gc.set_threshold(50_000, 100)
    atexit.register(gc.freeze)
    # A kernel's thread would wait 5 ms for the GIL after each call while a logger is at work.
    sys.setswitchinterval(2e-4)
    sys.exit(main([*command, *sys.argv[1:]]))


def main(argv: Sequence[str]) -> int:
    """Run a command and return its exit status."""
    arguments = list(argv)
    try:
        if arguments[:1] == ["train"]:  # Hydra parses its own arguments
            from rpvbnn.sweep.main import main as train

            train(arguments[1:])
            return 0
        args = _parse(arguments)
        with _as_a_command():
            _COMMANDS[args.command][0].run(args)
            sys.stdout.flush()
    except BrokenPipeError:
        # As in `rpvbnn predict ... | head`. Python would complain again on its last flush.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError, MemoryError) as error:
        print(f"error: {_explain(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """argparse would refuse the overrides that follow a flag, as in `rerun DIR --out NEW k=v`."""
    parser = _parser()
    args, rest = parser.parse_known_args(arguments)
    name = getattr(args, "trailing", None)
    if name is None or any(word.startswith("-") for word in rest):
        return parser.parse_args(arguments)
    setattr(args, name, [*getattr(args, name), *rest])
    return args


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rpvbnn",
        description="Predict from tables with few rows and thousands of features.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"rpvbnn {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (module, purpose) in _COMMANDS.items():
        # An abbreviation that works today could be ambiguous in a later release.
        command = commands.add_parser(
            name, help=purpose, description=f"{purpose.capitalize()}.", allow_abbrev=False
        )
        module.add_arguments(command)
    commands.add_parser("train", help="run an experiment or a sweep through Hydra")
    return parser


@contextmanager
def _as_a_command() -> Iterator[None]:
    """Warnings take one line, and SIGTERM unwinds, so that no draft of a file is left behind."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    in_main_thread = threading.current_thread() is threading.main_thread()
    previous = signal.signal(signal.SIGTERM, _terminate) if in_main_thread else None
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    finally:
        if previous is not None:
            signal.signal(signal.SIGTERM, previous)


def _terminate(number: int, frame: object) -> None:
    raise SystemExit(128 + number)


def _show_warning(message: Warning | str, *origin: object, **more: object) -> None:
    print(f"warning: {' '.join(str(message).split())}", file=sys.stderr)


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer features or a larger machine."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return " ".join(str(error).splitlines())
