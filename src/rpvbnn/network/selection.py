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
    if schedule.trainer.engine == "auto":
        try:
            return _fast_engine(stack)(stack, moments, rows, schedule)
        except (ImportError, NotImplementedError) as reason:
            log.warning("Training with autograd, which is slower: %s", reason)
    return AutogradEngine(stack, moments, rows, schedule)


def _fast_engine(stack: BayesianStack) -> type[Engine]:
    if stack.mu.dtype != torch.float32:
        raise NotImplementedError("the fast engines work in float32")
    if stack.mu.device.type != "cpu":
        raise NotImplementedError(f"there is no fast engine for {stack.mu.device.type}")
    from rpvbnn.network.cpu.engine import CpuEngine

    return CpuEngine
