import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from rpvbnn.data.dataset import Dataset
from rpvbnn.data.loading import load_data
from rpvbnn.model.storage import load_model
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.sweep import driver
from rpvbnn.sweep.config import compose_config, to_settings
from rpvbnn.sweep.main import train
from rpvbnn.sweep.summary import beats_majority


def test_a_finished_folder_agrees_with_itself(whole):
    summary, members = whole.summary, whole.members
    first, second = (rows for _, rows in members.groupby("stage"))
    low, high = summary["neighborhood"]
    assert first.dim.tolist() == [2, 5, 9, 14]
    assert summary["best_dim"] == first.dim[first.elbo.idxmax()]
    assert low <= summary["best_dim"] <= high
    assert (summary["signal_found"], summary["held_out"]) == (None, None)
    assert len(second) == 4
    assert second.dim.between(low, high).all()
    for rows, stage in zip((first, second), summary["stages"], strict=True):
        odds = np.exp(rows.elbo - rows.elbo.max())
        np.testing.assert_allclose(rows.weight, odds / odds.sum())
        leaders = rows.nlargest(2, "elbo")
        gap, error = np.ptp(leaders.elbo), np.linalg.norm(leaders.elbo_se)
        assert (stage["elbo_gap"], stage["elbo_gap_se"]) == pytest.approx((gap, error))
        assert stage["leaders_told_apart"] == (gap > 2 * error)

    data, (model, _) = load_data({"name": "simulate4"}, 0), load_model(whole.folder / "model")
    predicted = model.predict(data.test.features).predictive.argmax(1)
    assert summary["test"]["accuracy"] == (predicted == data.test.labels).mean()
    assert summary["provenance"]["data_hash"] == data.hash
    assert summary["complete"]
    assert "<html" in (whole.folder / "report.html").read_text()
    assert (whole.folder / "dimensions.png").read_bytes().startswith(b"\x89PNG")
    assert not {"jobs", "checkpoints"} & {path.name for path in whole.folder.iterdir()}


@pytest.mark.parametrize(
    "method",
    [
        ["averaging.search_members=3"],
        ["method=vbnn"],
        ["method=guided", "projection=principal", "averaging.search_members=2"],
    ],
)
@pytest.mark.slow
def test_a_plain_run_is_the_pipeline_in_memory(method, run):
    argv = run.argv("projection.dim=null", *method)[1:]
    train(argv)
    config = compose_config(argv)
    data = load_data(config["data"], 0)
    expected = fit_in_memory(prepare(data.train, to_settings(config)))
    model, _ = load_model(run.folder / "model")
    # A sweep also trains a hopeless candidate on its later folds, and so has its loss.
    tables = (own.findings.members.query("weight > 0 or fold.isna()") for own in (model, expected))
    pd.testing.assert_frame_equal(*(table.reset_index(drop=True) for table in tables))
    np.testing.assert_allclose(
        *(m.predict(data.test.features).predictive for m in (model, expected)), atol=1e-12
    )


def test_one_member_has_no_second_stage(run, whole):
    overrides = [o for o in run.argv("projection.dim=9", "logger=csv")[1:] if "sweep.dir" not in o]
    train([*overrides, f"hydra.run.dir={run.folder}"])
    assert run.members.elbo.tolist() == [whole.members.elbo[2]]
    curves = pd.read_csv(run.folder / "curves.csv")
    assert curves.epoch.iloc[-1] == 40
    assert curves.kl.iloc[-1] == pytest.approx(run.members.kl[0], rel=1e-5)
    assert pd.read_csv(run.folder / "metrics.csv").best_dim.tolist() == [9]


def test_the_config_is_composed_once_for_a_run_and_trained_as_one_stack(run, trained, monkeypatch):
    from hydra._internal.config_loader_impl import ConfigLoaderImpl

    calls, load = [], ConfigLoaderImpl.load_sweep_config
    monkeypatch.setattr(
        ConfigLoaderImpl, "load_sweep_config", lambda *args: calls.append(1) or load(*args)
    )
    run.train("projection.dim=range(1,11)", "projection.replicate=0,1", "averaging.refit=false")
    assert len(calls) == 1
    assert [len(members) for members, _ in trained] == [20]
    assert set(run.members.stage) == {1}


def test_other_swept_keys_give_a_result_each(run, whole):
    run.train("seed=0,1")
    index = pd.read_csv(run.folder / "index.csv")
    assert index.folder.tolist() == ["seed=0", "seed=1"]
    assert (run / "seed=0").members.equals(whole.members)
    assert (run / "seed=1").summary["provenance"]["seed"] == 1
    assert index.test_auc[1] == pytest.approx((run / "seed=1").summary["test"]["auc"])


def test_settings_that_depend_on_the_dimension_are_not_compared(run):
    run.train("projection.dim=2,3", "model.hidden=${projection.dim}")
    for dim in (2, 3):
        own = run / f"projection.dim={dim}"
        assert own.summary["provenance"]["config"]["model"]["hidden"] == dim


@pytest.mark.parametrize(
    "method", [[], ["method=paper"], ["method=guided", "projection=principal"]]
)
def test_a_result_at_chance_says_so(method, run, tmp_path, capsys):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(90, 20))).add_prefix("g").assign(y=["a", "b"] * 45)
    frame.to_csv(tmp_path / "noise.csv", index=False)
    run.train("data=file", "data.path=noise.csv", "data.label=y", "projection.dim=2,3", *method)
    printed = capsys.readouterr().out
    assert not run.summary["beats_majority"]
    assert "no better than the majority rate" in printed
    assert ("method=guided" in printed) == ("method=guided" not in method)
    by_paper = "method=paper" in method
    assert ("found no signal" in printed) != by_paper
    assert ("passes the evidence of the model without features" in printed) == by_paper
    assert run.summary["signal_found"] is (None if by_paper else False)


def test_beating_the_majority_is_a_binomial_test():
    for right in range(31):
        expected = binomtest(right, 30, 0.6, alternative="greater").pvalue < 0.05
        assert beats_majority(right / 30, 0.6, 30) == expected


def test_a_failure_in_the_callback_is_not_swallowed(run, monkeypatch):
    monkeypatch.setattr(driver, "summarise", lambda *args: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run.status("projection.dim=2")
    assert not (run.folder / "summary.json").exists()


@pytest.mark.parametrize(
    "method",
    [["method=guided", "weighting.folds=2", "trainer.max_epochs=3"], ["preprocess.screen=10"]],
)
def test_other_test_rows_change_nothing_that_is_fitted(method, runs):
    x, labels = np.random.default_rng(0).normal(size=(50, 20)), np.arange(50) % 2
    positions = Dataset(np.arange(50)[:, None], labels).split(0.3, seed=0)[1].features.ravel()
    for name in ("first", "second"):
        np.savez(f"{name}.npz", X=x, Y=labels)
        (runs / name).train("data=file", f"data.path={name}.npz", "projection.dim=2,3", *method)
        x[positions] = 100 * labels[positions, None] - x[positions]
    first, second = runs / "first", runs / "second"
    assert first.summary["test"] != second.summary["test"]
    for file in ("members.csv", "model/model.json", "model/arrays.safetensors"):
        assert (first.folder / file).read_bytes() == (second.folder / file).read_bytes()
