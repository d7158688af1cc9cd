"""The Hydra callback that averages a sweep once its jobs have ended."""

from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from rpvbnn.sweep import session


class CallbackFailed(BaseException):
    """Carries an error past Hydra, which would turn an `Exception` into a warning."""


class AverageCallback(Callback):
    """Reads the final ELBOs, weighs them, runs the second stage, evaluates and reports."""

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        try:
            session.current().average()
        except Exception as error:
            raise CallbackFailed from error
