import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


@pytest.mark.slow
def test_the_speed_benchmark_still_fits_the_code():
    command = [sys.executable, "-m", "benchmarks.speed", "steps", "wide", "ways", "--quick"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert "| rpvbnn, driven by Lightning |" in printed
    assert "| A Trainer each" in printed
    assert "| 200 × 2,000 | 4 |" in printed


@pytest.mark.slow
def test_the_accuracy_benchmark_scores_assays_and_cohorts(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(48) % 2
    x = rng.lognormal(size=(48, 30)) * np.where(np.arange(30) < 8, 1 + 20 * y[:, None], 1)
    for folder, more in (("assays", {}), ("cohorts", {"cohort": np.arange(48) // 24})):
        (tmp_path / folder).mkdir()
        np.savez(tmp_path / folder / "made.npz", X=x, y=y, **more)
    command = [sys.executable, "-m", "benchmarks.accuracy", "--splits", "1", "--no-peers"]
    command += ["--data", tmp_path, "--trials", tmp_path / "trials"]
    command += ["--parts", "raw_assays", "cohorts", "survival"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    accuracy, *aucs = map(float, re.findall(r"^\| made \| ([\d.]+)", printed, flags=re.M))
    assert accuracy > 90
    assert len(aucs) == 2
    assert min(aucs) > 0.9
    assert "survival holds no NPZ file" in printed
