"""Whole runs on a GPU, against the same on the CPU. Without a GPU, they use a stand-in."""

import numpy as np
import pandas as pd
import pytest
import torch

from rpvbnn.cli import main
from rpvbnn.model import mixture
from rpvbnn.model.storage import load_model
from rpvbnn.sweep.commands import average_folders
from rpvbnn.training import gate

pytestmark = pytest.mark.gpu

SHORT = ("projection.dim=3", "trainer.max_epochs=2", "elbo.max_samples=2", "elbo.tie_factor=1")
TASKS = {
    "classification": ["data.label=high"],
    "regression": ["data.label=level"],
    "survival": ["data.time=time", "data.event=event"],
}


def table_for(task):
    """Writes a table with that outcome, and returns the overrides that read it."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(60, 6))).add_prefix("gene")
    level = table.gene0 + rng.normal(size=60)
    outcomes = {
        "classification": {"high": level > 0},
        "regression": {"level": level},
        "survival": {"time": np.exp(-level), "event": rng.random(60) < 0.7},
    }
    table.assign(**outcomes[task]).to_csv("table.csv", index=False)
    return "data=file", "data.path=table.csv", f"data.task={task}", *TASKS[task]


def assert_same_run(runs, *overrides):
    on_gpu = (runs / "gpu").train(*overrides, "trainer.accelerator=gpu")
    on_cpu = (runs / "cpu").train(*overrides)
    assert on_gpu.summary["engine"] == "gpu"
    assert on_gpu.summary["provenance"]["device"].startswith("cuda")
    first = (run.members.query("stage == 1").elbo for run in (on_gpu, on_cpu))
    np.testing.assert_allclose(*first, rtol=0.02)
    assert on_gpu.summary["test"].keys() == on_cpu.summary["test"].keys()


@pytest.mark.slow
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize(
    "method",
    [
        ["method=paper", "data.val_size=0.2", "trainer.batch_size=20"],
        ["method=evidence", "preprocess.views=[raw]", "averaging.refit_members=1"],
        ["method=guided", "preprocess.views=[raw]", "projection=supervised", "weighting.folds=2"],
    ],
    ids=["paper", "evidence", "guided"],
)
def test_every_method_and_outcome_runs_as_on_the_cpu(gpu, runs, task, method):
    assert_same_run(runs, *SHORT, *table_for(task), *method)


@pytest.mark.slow
def test_auto_takes_the_gpu_for_large_work(gpu, run, monkeypatch):
    monkeypatch.setattr(gate, "_LEAST_GPU_ROWS", 0)
    monkeypatch.setattr(gate, "_GPU_START_SECONDS", 0)
    ties = ("projection.dim=2,3", "elbo.tie_factor=2", "elbo.tolerance=0", "model.init_rho=0")
    run.train(*SHORT, *table_for("regression"), *ties, "trainer.accelerator=auto")
    assert run.summary["engine"] == "gpu"


def test_a_model_predicts_on_the_gpu_in_float32(gpu, whole, monkeypatch):
    model = load_model(whole.folder / "model")[0]
    x = np.random.default_rng(0).normal(size=(20, len(model.schema.names)))
    wanted = model.predict(x, "cpu")
    seen, sample = set(), mixture.sample_outputs

    def spy(network, inputs, *more):
        seen.add((inputs.device.type, inputs.dtype))
        return sample(network, inputs, *more)

    monkeypatch.setattr(mixture, "sample_outputs", spy)
    got = model.predict(x, "gpu")
    assert seen == {("cuda", torch.float32)}
    np.testing.assert_allclose(got.predictive, wanted.predictive, atol=1e-4)
    np.testing.assert_allclose(got.epistemic, wanted.epistemic, atol=1e-4)

    model.predict(x, "auto")
    assert len(seen) == 2  # so few rows stay on the CPU
    seen.clear()
    monkeypatch.setattr(mixture, "_GPU_START_SECONDS", 0)
    model.predict(x, "auto")
    assert seen == {("cuda", torch.float32)}


@pytest.mark.slow
def test_a_folder_trained_on_a_gpu_averages_on_a_cpu(gpu, run, monkeypatch):
    run.train(*SHORT, *table_for("regression"), "trainer.accelerator=gpu")
    scores = run.summary["test"]
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    average_folders([run.folder], None, [], allow_missing=False)
    assert run.summary["test"] == pytest.approx(scores, abs=1e-3)
    assert main(["predict", str(run.folder / "model"), "table.csv", "--out", "new.csv"]) == 0
