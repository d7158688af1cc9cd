"""The Hydra callback that averages a sweep once its jobs have ended."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from rpvbnn.errors import InputError

if TYPE_CHECKING:
    from rpvbnn.sweep.sweep import Sweep


class CallbackFailed(BaseException):
    """Carries an error past Hydra, which would turn an `Exception` into a warning."""


class AverageCallback(Callback):
    """Reads the final ELBOs in the sweep's folder, weighs them, runs stage 2, and evaluates.

    The folder is all that it needs.
    """

    def __init__(self) -> None:
        self.open: tuple[Sweep, ExitStack] | None = None
        self._began: float | None = None

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        """Hydra's own sweeper knows nothing of the folder, so the sweep is recorded here."""
        from rpvbnn.sweep.hydra.search import claim_for_stock_sweeper

        self._began, sweeper = time.monotonic(), str(config.hydra.sweeper["_target_"])
        with _past_hydra():
            if sweeper.endswith(".BasicSweeper"):
                claim_for_stock_sweeper(config)
            elif not sweeper.startswith("hydra_plugins.rpvbnn_plugins."):
                raise InputError(f"hydra/sweeper must be grouped, basic or optuna; got {sweeper}.")

    def take_over(self, sweep: "Sweep", closing: ExitStack) -> None:
        """Keep the folder's lock and its loggers open from the first stage to the second."""
        self.open = sweep, closing

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        from rpvbnn.sweep.hydra.search import reopened

        handed, self.open = self.open, None
        if str(config.hydra.sweeper["_target_"]).endswith(".OptunaSweeper"):
            return  # it has averaged each trial, to learn its score
        with _past_hydra(), ExitStack() as closing:
            if handed is None:
                folder = Path(str(config.hydra.sweep.dir))
                sweep = closing.enter_context(reopened(folder, config, self._began))
            else:
                sweep = handed[0]
                closing.enter_context(handed[1])
            sweep.average()
            sweep.compare()


@contextmanager
def _past_hydra() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise CallbackFailed from error
