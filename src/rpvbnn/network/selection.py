"""Picks the fastest engine that covers a fit."""

import logging

import torch
from torch import Tensor

from rpvbnn.network.autograd import AutogradEngine
from rpvbnn.network.engine import Engine, ProjectedRows
from rpvbnn.network.schedule import Schedule
from rpvbnn.network.stack import BayesianStack

log = logging.getLogger(__name__)


def select_engine(
    stack: BayesianStack, moments: Tensor, rows: ProjectedRows, schedule: Schedule
) -> Engine:
    """Falls back to autograd, with a warning and the state untouched, if the fast one cannot."""
    if schedule.trainer.engine == "auto":
        try:
            return _fast_engine(stack)(stack, moments, rows, schedule)
        # Triton, its compiler and the driver each fail with exceptions of their own.
        except Exception as error:
            # As text: a kept exception would keep the failed engine's memory.
            reason = f"{type(error).__name__}: {error}"
            log.warning("Training with autograd, which is slower. %s", reason)
    return AutogradEngine(stack, moments, rows, schedule)


def _fast_engine(stack: BayesianStack) -> type[Engine]:
    if stack.mu.dtype != torch.float32:
        raise NotImplementedError("the fast engines work in float32")
    if stack.mu.device.type == "cuda":
        from rpvbnn.network.gpu.engine import GpuEngine

        return GpuEngine
    if stack.mu.device.type != "cpu":
        raise NotImplementedError(f"there is no fast engine for {stack.mu.device.type}")
    from rpvbnn.network.cpu.engine import CpuEngine

    return CpuEngine
