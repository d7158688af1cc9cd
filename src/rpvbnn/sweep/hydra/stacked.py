"""The work of the `stacked` launcher: jobs run in this process, or in one for each GPU."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from hydra.core.utils import JobReturn, JobStatus
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from rpvbnn.devices import usable_gpus
from rpvbnn.errors import InputError
from rpvbnn.sweep.folder.tickets import ticket_in
from rpvbnn.sweep.hydra.search import arguments_of, search
from rpvbnn.sweep.hydra.task import Task
from rpvbnn.sweep.process import environment


def launch(
    context: HydraContext,
    config: DictConfig,
    task: TaskFunction,
    jobs: Sequence[Sequence[str]],
    first: int,
    workers: int | None,
) -> list[JobReturn]:
    """`jobs` are shards on tickets or, from Hydra's own sweeper, the points of its grid."""
    tickets, outcomes = [path for job in jobs if (path := ticket_in(job))], [None] * len(jobs)
    if tickets:
        assert isinstance(task, Task)
        # Other launchers leave this to Hydra's `run_job`.
        variables = {str(name): str(value) for name, value in config.hydra.job.env_set.items()}
        with environment(**variables):
            outcomes = run_tickets(
                task, tickets, count_workers(workers, config.trainer.accelerator)
            )
    elif first == 0:  # the whole grid is stacked, however many batches it comes in
        search(context, config, task, arguments_of(config))
    returns = [JobReturn(overrides=job, status=JobStatus.COMPLETED) for job in jobs]
    for returned, outcome in zip(returns, outcomes, strict=True):
        returned.return_value = outcome
    return returns


def count_workers(workers: int | None, accelerator: str) -> int:
    if workers is None:
        return max(1, len(usable_gpus(accelerator)))
    if type(workers) is not int or workers < 1:
        raise InputError(f"hydra.launcher.workers must be an integer from 1; got {workers!r}.")
    return workers


def run_tickets(task: Task, tickets: Sequence[Path], workers: int) -> list[Any]:
    """A ticket holds its whole config, so nothing is composed again."""
    workers = min(workers, len(tickets))
    if workers == 1:
        return [task.run_ticket(ticket) for ticket in tickets]
    # CUDA does not survive a fork.
    context, threads = multiprocessing.get_context("spawn"), torch.get_num_threads() // workers
    with ProcessPoolExecutor(workers, context, _share_cores, (max(1, threads),)) as pool:
        return list(pool.map(task.run_ticket, tickets))


def _share_cores(threads: int) -> None:
    torch.set_num_threads(threads)
