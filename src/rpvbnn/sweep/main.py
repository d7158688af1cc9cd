"""`python train.py` and `rpvbnn train`: start Hydra, and train stage 1 when its sweeper says so.

This module imports nothing slow, so that `--help`, `--cfg job` and bad settings answer quickly.
"""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import HydraContext
from omegaconf import DictConfig

from rpvbnn.errors import InputError
from rpvbnn.imports import uncollected
from rpvbnn.presets import CONFIG_DIR
from rpvbnn.sweep import agent
from rpvbnn.sweep.completion import complete
from rpvbnn.sweep.config import (
    CONFIG_NAME,
    HYDRA_VERSION,
    composed,
    explained,
    find_runs,
    normalised,
)
from rpvbnn.sweep.hydra.callback import AverageCallback, CallbackFailed, callbacks_in
from rpvbnn.sweep.process import environment, importing_from_working_folder, replaced


def train(argv: list[str]) -> None:
    """Run the sweep that these command-line arguments describe."""
    if argv[:1] == ["-sc"] and argv[-1].startswith("query="):  # the shell asks for completions
        complete(lambda flags: _start_hydra([*flags, *argv]))
        return
    argv = list(agent.as_overrides(argv))
    if {"--cfg", "-c", "--info", "-i"} & {word.partition("=")[0] for word in argv}:
        # Hydra prints the config itself, so it must be told the default method.
        overrides = [word for word in argv if "=" in word and not word.startswith("-")]
        with suppress(InputError), composed(overrides) as config:
            method = config.hydra.runtime.choices.method
            argv = [f"method={method}", *argv] if method else argv
    with agent.reporting():
        _start_hydra(argv)


def _start_hydra(argv: list[str]) -> None:
    application = hydra.main(str(CONFIG_DIR), CONFIG_NAME, HYDRA_VERSION)(_GridTask())
    with (
        replaced(sys, "argv", [sys.argv[0], *_for_hydra(argv)]),  # Hydra reads only sys.argv
        replaced(HydraConfig.instance(), "cfg", None),  # --cfg would leave it set
        environment(HYDRA_FULL_ERROR="1"),  # or Hydra would print an error and exit
        importing_from_working_folder(),
        explained(),
    ):
        try:
            application()
        except CallbackFailed as failure:
            raise failure.__cause__ or failure from None


def search(context: HydraContext, config: DictConfig, arguments: Sequence[str]) -> None:
    """Check the whole sweep and train its stage 1. `AverageCallback` then does the rest."""
    runs = find_runs(config, arguments)
    with uncollected():
        from rpvbnn.sweep.driver import plan_sweep

    callbacks = callbacks_in(context)
    driver = plan_sweep(config, runs, arguments, callbacks)
    with ExitStack() as closing:
        closing.enter_context(driver.opened())
        driver.search()
        if averager := next((c for c in callbacks if isinstance(c, AverageCallback)), None):
            averager.take_over(driver, closing.pop_all())


class _GridTask:
    """Hydra's task function. Only `hydra/sweeper=basic` calls it, for each point of its grid."""

    _data: Any = None

    def __call__(self, config: DictConfig) -> float | None:
        from rpvbnn.sweep.jobs import DataCache, run_grid_point

        self._data = self._data or DataCache()
        return run_grid_point(self._data, config)


def _for_hydra(argv: list[str]) -> list[str]:
    """Our config always starts a multirun, so `-m` only decides which key names the folder."""
    arguments = [argument for argument in normalised(argv) if argument not in ("-m", "--multirun")]
    if {"-m", "--multirun"} & set(argv):
        return ["--multirun", *arguments]  # Hydra's parser takes no flag amid the overrides
    if any(argument.startswith("hydra.run.dir=") for argument in arguments):
        return [argument for argument in arguments if not argument.startswith("hydra.sweep.dir=")]
    return arguments
