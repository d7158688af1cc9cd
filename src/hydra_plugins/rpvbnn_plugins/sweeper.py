"""`hydra/sweeper=grouped`: Hydra's grid, composed once for all the members that share settings."""

from collections.abc import Mapping

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class GroupedSweeper(Sweeper):
    def __init__(self, params: Mapping[str, str] | None = None) -> None:
        self._params = [f"{key}={value}" for key, value in (params or {}).items()]

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._context, self._config = hydra_context, config

    def sweep(self, arguments: list[str]) -> None:
        from rpvbnn.sweep.search import search

        search(self._context, self._config, [*self._params, *arguments])
