"""Gives each job one GPU and hides the others, where no scheduler does.

The sweep lists the cards in its folder. A job takes a free one by its lock, so a card trains one
job at a time, however many processes a launcher starts.
"""

import json
import os
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import torch
from filelock import BaseFileLock, FileLock, Timeout

from rpvbnn.atomic import write_file
from rpvbnn.devices import VISIBLE

_OFFER = Path(".gpus", "offer.json")
_SLURM_GAVE = {"SLURM_JOB_GPUS", "SLURM_STEP_GPUS"}
_SECONDS_BETWEEN_LOOKS = 0.1

# CUDA reads VISIBLE once, so a process that a launcher uses again keeps its card.
_own: list[str] = []


def offer_gpus(root: Path, cards: Sequence[str] | None) -> None:
    """With no cards, jobs may use none. With None, they keep what their launcher shows them."""
    if cards is None:
        (root / _OFFER).unlink(missing_ok=True)
    else:
        write_file(root / _OFFER, json.dumps({"cards": list(cards), "sweep": _this_process()}))


@contextmanager
def own_gpu(root: Path) -> Iterator[None]:
    """To be entered before anything in the job's process uses CUDA."""
    offer = json.loads((root / _OFFER).read_bytes()) if (root / _OFFER).exists() else None
    if offer is None or offer["sweep"] == _this_process():
        yield
    elif not offer["cards"]:
        if not _SLURM_GAVE & os.environ.keys():  # as a partition may do unasked
            os.environ[VISIBLE] = ""
        yield
    else:
        card, lock = _free_card((root / _OFFER).parent, _own or offer["cards"])
        _own[:], os.environ[VISIBLE] = [card], card
        try:
            yield
        finally:
            torch.cuda.empty_cache()  # for the card's next job
            lock.release()


def _free_card(folder: Path, cards: Sequence[str]) -> tuple[str, BaseFileLock]:
    while True:
        for card in cards:
            lock = FileLock(folder / f"{quote(card, safe='')}.lock", is_singleton=True)
            with suppress(Timeout):
                lock.acquire(timeout=0)
                return card, lock
        time.sleep(_SECONDS_BETWEEN_LOOKS)


def _this_process() -> str:
    return f"{platform.node()}:{os.getpid()}"
