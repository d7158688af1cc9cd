"""The Triton kernels compile for real GPUs, which the interpreter cannot show."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("triton")

# The least that any GPU since Turing gives a block.
SHARED_BYTES = 64 * 1024


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "instruction"),
    [
        ("90 600 64 1 10 silu 1", "wgmma.mma_async"),
        ("90 1 32 2 2 relu 3", "tf32.tf32"),
        ("90 40 32 1 1 even_silu 1 learn_scale linear_path", "tf32.tf32"),
        ("80 40 1 1 3 tanh 1", "mma.sync"),
        ("80 40 8 1 3 even_silu 1 learn_scale linear_path", "mma.sync"),
    ],
)
def test_kernels_compile_and_use_tensor_cores_for_steps_only(arguments, instruction, tmp_path):
    script = Path(__file__).with_name("compile_kernels.py")
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, script, *arguments.split()]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = json.loads(done.stdout)
    assert all(shared <= SHARED_BYTES for _, shared, _ in kernels)
    assert all(instruction in ptx for name, _, ptx in kernels if name == "matrix_gradient")
    # The steps' forward products are compiled first, then the ELBO's.
    forward = [instruction in ptx for name, _, ptx in kernels if name == "forward"]
    assert forward == [True] * (len(forward) // 2) + [False] * (len(forward) // 2)
