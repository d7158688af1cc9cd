"""Compiles, without a device, what the GPU engine would launch, and prints the PTX as JSON.

python compile_kernels.py CAPABILITY DIM HIDDEN DEPTH CLASSES ACTIVATION SAMPLES [PART ...]

With one class, the outcome is a number.
"""

import json
import sys
from dataclasses import replace

import torch
import triton
from triton.backends.compiler import GPUTarget

from rpvbnn.engines.base import ProjectedRows, Schedule
from rpvbnn.engines.gpu.engine import GpuEngine
from rpvbnn.engines.layout import FlatStack, Layout
from rpvbnn.likelihoods import Gaussian
from rpvbnn.nn.posterior import Posterior
from rpvbnn.settings import TrainerSettings


class AbsentDevice:
    def __init__(self, capability):
        self.get_current_target = lambda: GPUTarget("cuda", capability, 32)
        self.get_current_device = lambda: 0
        self.get_current_stream = lambda device: 0


def compile_kernels(capability, dim, hidden, depth, classes, activation, samples, *parts):
    kernels, launch = {}, triton.JITFunction.run

    def compile_only(function, *arguments, **options):
        kernel = launch(function, *arguments, **options | {"warmup": True})
        kernels[kernel.hash] = kernel

    triton.runtime.driver.set_active(AbsentDevice(capability))
    triton.JITFunction.run = compile_only
    GpuEngine._verify = lambda engine: None

    shape = 1 if classes <= 2 else classes, hidden, depth, activation
    layout = Layout(*shape, False, False, 1.3, **dict.fromkeys(parts, True))
    stack = FlatStack(layout, [Posterior.of(layout.network(dim, seed=0), dim, 0)] * 2)
    rows = ProjectedRows([torch.ones(99, dim)] * 2, torch.zeros(99).long(), torch.ones(99))
    if classes == 1:
        rows = replace(rows, labels=torch.zeros(99), likelihood=Gaussian())
    schedule = Schedule(TrainerSettings(batch_size=40, mc_samples=samples), 99, 0)
    engine = GpuEngine(stack, torch.zeros(4, *stack.mu.shape), rows, schedule)
    engine.train(range(1))
    engine.log_likelihood([0, 1], range(2))
    verified = len(kernels)
    engine.train(range(1, 3))
    engine.log_likelihood([1], range(1 << 30, (1 << 30) + 32))
    assert len(kernels) == verified, "a kernel was compiled anew after the engine's trial"
    return list(kernels.values())


if __name__ == "__main__":
    compiled = compile_kernels(*(int(a) if a.isdigit() else a for a in sys.argv[1:]))
    strides = [k.src.signature.get("source_stride") for k in compiled]
    assert set(strides) == {"i64", None}, "a member's rows can pass 2³¹ floats"
    json.dump([(k.name, k.metadata.shared, k.asm["ptx"]) for k in compiled], sys.stdout)
