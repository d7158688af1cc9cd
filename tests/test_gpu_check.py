import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_its_quick_form_runs_without_a_gpu_or_data():
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--quick"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert "| The first run |" in printed
    assert "| MNIST's second stage, 1 epochs | 2 |" in printed
    assert "| One Lightning job a member |" in printed
