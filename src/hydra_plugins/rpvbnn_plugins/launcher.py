"""`hydra/launcher=stacked`: trains each job's members together, on this machine."""

from collections.abc import Sequence

from hydra.core.utils import JobReturn
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class StackedLauncher(Launcher):
    def __init__(self, workers: int | None = None) -> None:
        self._workers = workers

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._accelerator = config.trainer.accelerator

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        from rpvbnn.sweep.stacked import count_workers, run_jobs

        return run_jobs(job_overrides, count_workers(self._workers, self._accelerator))
