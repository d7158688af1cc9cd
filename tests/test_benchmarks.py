import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.scoring.trials import score_contender
from rpvbnn.evaluation.contenders import run_contender
from rpvbnn.presets import method_settings
from tests.tables import blobs, driven_by_one_feature


@pytest.mark.slow
def test_the_speed_benchmark_still_fits_the_code():
    command = [sys.executable, "-m", "benchmarks.speed", "--quick"]
    command += ["steps", "wide", "ways", "extensions", "guided"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert "| rpvbnn |" in printed
    assert "| A Trainer each" in printed
    assert "| A subclass" in printed
    assert "| `RPVBNNSurvival` |" in printed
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


def test_the_accuracy_benchmark_refuses_baselines_alone_before_it_fits_them(tmp_path):
    command = [sys.executable, "-m", "benchmarks.accuracy", "--parts", "planted", "--splits", "1"]
    command += ["--only", "ridge", "--trials", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 2
    assert "add guided or evidence" in done.stderr
    assert not list(tmp_path.iterdir())


SMALL = {"projection.families": ["principal"], "weighting.folds": 2, "preprocess.views": ["raw"]}


@pytest.mark.parametrize("name", ["ridge", "vbnn"])
def test_training_and_test_rows_are_each_scored_as_they_are_alone(name):
    train = blobs(40, 30, gap=1)
    test = replace(blobs(30, 30, seed=1, gap=1), batches=np.arange(30) // 15)
    settings = method_settings("vbnn", {"trainer.max_epochs": 20})
    record = score_contender(name, train, test, settings)[0]
    tested, trained = (run_contender(name, train, rows, settings) for rows in (test, train))
    assert record["train_accuracy"] == trained.scores["accuracy"] > record["accuracy"]
    for key, value in tested.scores.items():
        assert record[key] == pytest.approx(value)
        assert record[f"aligned_{key}"] == pytest.approx(tested.aligned.scores[key])
    assert ("coverage" in record) == (name == "vbnn")


def test_sets_that_hold_every_class_always_cover():
    settings = method_settings("guided", SMALL | {"trainer.max_epochs": 5})
    train, test = blobs(30, 4, classes=3), blobs(9, 4, seed=1, classes=3)
    record = score_contender("guided", train, test, settings, alpha=0.001)[0]
    assert (record["coverage"], record["set_size"]) == (1, 3)


def test_intervals_are_scored_for_a_number():
    settings = method_settings("guided", SMALL | {"trainer.max_epochs": 30})
    train, test = (driven_by_one_feature("regression", 100, seed) for seed in (0, 1))
    record = score_contender("guided", train, test, settings, alpha=0.5)[0]
    assert 0.3 < record["coverage"] < 0.8
    assert 0 < record["interval_width"] < 20
    assert record["train_r2"] > 0.5
