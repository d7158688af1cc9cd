"""The function that Hydra's launchers call for each job."""

from pathlib import Path

from omegaconf import DictConfig

from rpvbnn.errors import InputError


def task(config: DictConfig) -> str | None:
    """Returns why the job failed, if it did."""
    if "ticket" not in config:
        raise InputError("rpvbnn needs its own sweeper. Leave hydra/sweeper and hydra.mode unset.")
    from rpvbnn.sweep.worker import run_ticket

    return run_ticket(Path(config.ticket))
