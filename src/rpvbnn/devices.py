"""From the name of an accelerator to a torch device."""

import torch

from rpvbnn.errors import InputError


def resolve_device(accelerator: str) -> torch.device:
    """`auto` is the current CUDA device, if any. Apple's MPS lacks the float64 that ELBOs need."""
    if accelerator not in ("auto", "cpu", "gpu", "cuda"):
        raise InputError(f"The accelerator must be auto, cpu, gpu or cuda; got {accelerator!r}.")
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if accelerator in ("gpu", "cuda"):
        raise InputError("A GPU was asked for, but PyTorch sees none. Set the accelerator to cpu.")
    return torch.device("cpu")
