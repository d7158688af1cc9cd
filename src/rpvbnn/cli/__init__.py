"""The `rpvbnn` command. Its modules import nothing heavy until they run, so that help is quick."""

import argparse
import atexit
import gc
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rpvbnn import imports, signals
from rpvbnn.atomic import naming
from rpvbnn.cli import average, evaluate, example, fit, inspect, predict, rerun
from rpvbnn.cli.outputs import STDOUT
from rpvbnn.errors import InputError
from rpvbnn.version import __version__

_COMMANDS = {
    "example": (example, "write an example study, to try the other commands on"),
    "inspect": (inspect, "show how a table is read"),
    "fit": (fit, "fit a model to a table; save it with a report"),
    "predict": (predict, "predict new samples with a saved model; with labels, validate it"),
    "evaluate": (evaluate, "score the method and the usual models on repeated splits"),
    "average": (average, "average a sweep's members again, or merge several sweeps"),
    "rerun": (rerun, "repeat a sweep from what it recorded, and say what differs"),
}
_EXAMPLE = """\
example:
  rpvbnn example
  rpvbnn fit study.csv --label diagnosis --batch site --out model
  rpvbnn predict model validation.csv --out predictions.csv

`rpvbnn COMMAND --help` lists a command's options."""


def program(*command: str) -> None:
    """Run a command as the whole of this process, and exit with its status."""
    # Garbage collection over the imports' many objects would cost seconds, and again at exit.
    gc.set_threshold(50_000, 100)
    ended: list[int] = []
    # Handlers run in reverse, so `_leave` would cut off any earlier one, such as a profiler's.
    if not atexit._ncallbacks():
        atexit.register(_leave, ended)
    atexit.register(gc.freeze)
    imports.postpone()
    # A kernel's thread would wait 5 ms for the GIL after each call while a logger is at work.
    sys.setswitchinterval(2e-4)
    ended.append(main([*command, *sys.argv[1:]]))
    sys.exit(ended[0])


def _leave(ended: list[int]) -> None:
    """Spare a command that succeeded the taking apart of its libraries, which is slow.

    Not if it ran a user's code, whose open files only that would flush.
    """
    if ended == [0] and imports.postponing():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(0)


def main(argv: Sequence[str]) -> int:
    """Run a command and return its exit status."""
    try:
        with signals.raised_at_once(), _plain_output():  # so that temporary files are removed
            _run(list(argv))
            with naming(STDOUT):
                sys.stdout.flush()
    except BrokenPipeError:  # as in `rpvbnn predict ... | head`
        _drop_output()
        return 1
    except (InputError, OSError, MemoryError) as error:
        if getattr(error, "filename", None) == STDOUT:
            _drop_output()
        _report(f"error: {_explain(error)}", error)
        return 1
    except signals.Stopped as stop:
        _report(str(stop), stop)
        return stop.code
    except KeyboardInterrupt as interrupt:
        _report("Stopped.", interrupt)
        return 128 + signal.SIGINT
    return 0


def _drop_output() -> None:
    """Discard what standard output could not take, or Python would complain again at its exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(arguments: list[str]) -> None:
    if arguments[:1] in (["-sc"], ["--shell-completion"]):
        # Hydra's script for tab completion calls the program without the command being typed.
        words = re.split(r"\s+", os.environ.get("COMP_LINE", "rpvbnn train ").lstrip())
        if len(words) == 2:
            print(*_COMMANDS, "train", sep="\n")
        elif words[1:2] == ["train"]:
            _run(["train", *arguments])
    elif arguments[:1] == ["train"]:  # Hydra parses its own arguments
        from rpvbnn.sweep.main import train

        train(arguments[1:])
    else:
        args = _parse(arguments)
        _COMMANDS[args.command][0].run(args)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse arguments, with files or overrides also after a flag: `rerun DIR --out NEW k=v`."""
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
        # An abbreviated flag would become ambiguous as soon as a similar one is added.
        command = commands.add_parser(
            name, help=purpose, description=f"{purpose.capitalize()}.", allow_abbrev=False
        )
        module.add_arguments(command)
    commands.add_parser("train", help="run an experiment or a sweep through Hydra")
    return parser


@contextmanager
def _plain_output() -> Iterator[None]:
    """Print each warning on one line, and escape the characters that stdout cannot encode."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        yield


def _show_warning(message: Warning | str, *origin: object, **more: object) -> None:
    print(f"warning: {' '.join(str(message).split())}", file=sys.stderr)


def _report(message: str, error: BaseException) -> None:
    """Print an error and then its notes, in which a sweep says how to resume."""
    print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)


def _explain(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "Out of memory. Use fewer features or a larger machine."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
    return " ".join(str(error).splitlines())
