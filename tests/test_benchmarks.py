import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_the_speed_benchmark_still_fits_the_code():
    command = [sys.executable, "-m", "benchmarks.speed", "steps", "wide", "ways", "--quick"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert "| rpvbnn, driven by Lightning |" in printed
    assert "| A Trainer each" in printed
    assert "| 200 × 2,000 | 4 |" in printed
