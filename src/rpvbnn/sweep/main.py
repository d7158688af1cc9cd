"""`python train.py` and `rpvbnn train`."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig

from rpvbnn.errors import InputError
from rpvbnn.methods import CONFIG_DIR
from rpvbnn.sweep.hydra.callback import CallbackFailed
from rpvbnn.sweep.hydra.config import CONFIG_NAME, HYDRA_VERSION, explained, normalised
from rpvbnn.sweep.hydra.task import Task
from rpvbnn.sweep.process import environment, replaced
from rpvbnn.sweep.stopping import Stopped


def main(argv: list[str]) -> None:
    """Exits non-zero with a short message on any failure that a user can act on."""
    with as_command():
        train(argv)


def train(argv: list[str]) -> None:
    """As `main`, but raises `InputError`."""
    application = hydra.main(str(CONFIG_DIR), CONFIG_NAME, HYDRA_VERSION)(Task())
    # Hydra reads only sys.argv, and prints errors itself unless this variable is set.
    arguments = replaced(sys, "argv", [sys.argv[0], *_for_hydra(argv)])
    forgotten = replaced(HydraConfig.instance(), "cfg", None)  # --cfg would leave it set
    with arguments, forgotten, environment(HYDRA_FULL_ERROR="1"), explained():
        try:
            application()
        except CallbackFailed as failure:
            raise failure.__cause__ or failure from None


@contextmanager
def as_command() -> Iterator[None]:
    """Finds a `_target_` in the working folder, as beside train.py, and exits on a failure."""
    try:
        with replaced(sys, "path", [*sys.path, str(Path.cwd())]):
            yield
    except (InputError, OSError, Stopped, KeyboardInterrupt) as error:
        if isinstance(error, Exception):
            message, status = f"error: {error}", 1
        else:
            message = str(error) or "Stopped."
            status = 128 + (error.number if isinstance(error, Stopped) else signal.SIGINT)
        print(message, *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        raise SystemExit(status) from error


def _for_hydra(argv: list[str]) -> list[str]:
    """The config makes every run a multirun, so `-m` only decides which folder key counts."""
    arguments = [argument for argument in normalised(argv) if argument not in ("-m", "--multirun")]
    if {"-m", "--multirun"} & set(argv):
        return ["--multirun", *arguments]  # Hydra's parser takes no flag amid the overrides
    if any(argument.startswith("hydra.run.dir=") for argument in arguments):
        return [argument for argument in arguments if not argument.startswith("hydra.sweep.dir=")]
    return arguments
