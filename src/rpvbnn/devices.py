"""Chooses the torch device for the accelerator that the user names."""

import logging
import math
import os
import re
from functools import cache

import torch

from rpvbnn.errors import InputError
from rpvbnn.imports import stop_postponing

log = logging.getLogger(__name__)

VISIBLE = "CUDA_VISIBLE_DEVICES"
# How many weights a thread applies to a row in a second, in a step of the CPU engine.
_PRODUCTS_A_SECOND = 1e10


def cpu_seconds(products: float, most_threads: float = math.inf) -> float:
    """Estimate the CPU's time for work of so many weights times rows."""
    return products / (_PRODUCTS_A_SECOND * min(torch.get_num_threads(), most_threads))


def resolve_device(accelerator: str, *, small: bool = False) -> torch.device:
    """Return the device to run on. `auto` is the current CUDA device, or else the CPU.

    For `small` work, which would not repay a GPU's start, `auto` is the CPU and looks for none.
    Apple's MPS is never used, as it lacks the float64 that ELBOs need.
    """
    if accelerator not in ("auto", "cpu", "gpu", "cuda"):
        raise InputError(f"The accelerator must be auto, cpu, gpu or cuda; got {accelerator!r}.")
    if small and accelerator == "auto":
        return torch.device("cpu")
    reason = "PyTorch sees none"
    cure = "Set the accelerator to cpu."
    if accelerator != "cpu" and torch.cuda.is_available():
        if not (reason := _why_unusable(None)):
            stop_postponing()  # which is tested only on the CPU
            return torch.device("cuda", torch.cuda.current_device())
        cure = f"Install a build of torch for it, or name another card in {VISIBLE}."
        if accelerator == "auto":
            say_once(f"Using the CPU, as {reason}. {cure}")
    if accelerator in ("gpu", "cuda"):
        raise InputError(f"A GPU was asked for, but {reason}. {cure}")
    return torch.device("cpu")


def usable_gpus(accelerator: str) -> list[str]:
    """List this machine's usable GPUs, by the names that CUDA_VISIBLE_DEVICES takes."""
    if accelerator == "cpu" or not torch.cuda.is_available():
        return []
    count = torch.cuda.device_count()
    given = os.environ.get(VISIBLE)
    names = given.split(",") if given else [str(index) for index in range(count)]
    return [name.strip() for index, name in enumerate(names[:count]) if not _why_unusable(index)]


def _why_unusable(index: int | None) -> str:
    """Say why torch cannot run on this GPU, or return "" if it can.

    Torch calls a GPU available even if it has no kernels for it, and then every kernel fails.
    """
    built = re.findall(r"(sm|compute)_(\d+)(\d)(a?)", " ".join(torch.cuda.get_arch_list()))
    try:
        card = torch.cuda.get_device_capability(index)
    except RuntimeError as error:  # such as a driver that is too old
        return f"CUDA does not start ({str(error).partition('.')[0]})"
    for kind, major, minor, exact in built:
        own = int(major), int(minor)
        # Binary code runs on later cards of its generation, and PTX on any later card.
        if own == card or (own < card and not exact and (kind == "compute" or own[0] == card[0])):
            return ""
    if not built:  # the GPU is not NVIDIA's
        return ""
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} "
        f"(compute capability {card[0]}.{card[1]})"
    )


@cache
def say_once(message: str) -> None:
    """Log a warning only once, though every fit and stage may run into its cause."""
    log.warning(message)
