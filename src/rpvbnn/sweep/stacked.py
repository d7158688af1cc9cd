"""The work of the `stacked` launcher: jobs run in this process, or in one for each GPU."""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import torch
from hydra.core.utils import JobReturn, JobStatus

from rpvbnn.errors import InputError
from rpvbnn.sweep.tickets import ticket_in
from rpvbnn.sweep.worker import run_ticket


def count_workers(workers: int | None, accelerator: str) -> int:
    if workers is None:
        return 1 if accelerator == "cpu" else max(1, torch.cuda.device_count())
    if type(workers) is not int or workers < 1:
        raise InputError(f"hydra.launcher.workers must be an integer from 1; got {workers!r}.")
    return workers


def run_jobs(jobs: Sequence[Sequence[str]], workers: int) -> list[JobReturn]:
    """A ticket holds the job's whole config, so nothing is composed again."""
    tickets, workers = [ticket_in(job) for job in jobs], min(workers, len(jobs))
    if workers == 1:
        outcomes = [run_ticket(ticket) for ticket in tickets]
    else:
        # CUDA does not survive a fork.
        context, threads = multiprocessing.get_context("spawn"), torch.get_num_threads() // workers
        with ProcessPoolExecutor(workers, context, _share_cores, (max(1, threads),)) as pool:
            outcomes = list(pool.map(run_ticket, tickets))
    return [
        JobReturn(overrides=job, status=JobStatus.COMPLETED, _return_value=outcome)
        for job, outcome in zip(jobs, outcomes, strict=True)
    ]


def _share_cores(threads: int) -> None:
    torch.set_num_threads(threads)
