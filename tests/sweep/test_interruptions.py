"""Interruptions, failures and damage."""

import errno
import json
import os
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest

from rpvbnn.atomic import locked
from rpvbnn.engines.layout import Layout
from rpvbnn.errors import InputError
from rpvbnn.nn.posterior import Elbo
from rpvbnn.sweep import jobs
from rpvbnn.sweep.commands import average_folders
from rpvbnn.sweep.folder import store
from rpvbnn.sweep.folder.manifest import read_runs
from rpvbnn.sweep.folder.upgrade import FORMAT_VERSION
from rpvbnn.sweep.launching import Dispatcher
from rpvbnn.training.fit import Fit
from rpvbnn.training.runner import MemoryRunner, resolve_ties
from tests.training.test_rounds import rising_for

GUIDED = ("method=guided", "projection=supervised", "projection.dim=2,5", "weighting.folds=2")
ROUNDS = (
    *("trainer.max_epochs=null", "trainer.round_epochs=3", "trainer.max_rounds=3"),
    *("trainer.batch_size=110", "trainer.lr=0.01", "projection.dim=2,5,9", "elbo.max_samples=2"),
    *("elbo.tie_factor=1", "averaging.refit=false", "data.val_size=0.2", "logger=csv"),
)
WAYS = {
    "fused": "trainer.engine=auto",
    "stacked": "trainer.engine=autograd",
    "stacked, in Lightning's checkpoint": "+optimizer._target_=torch.optim.RMSprop",
    "alone": "+callbacks.plain._target_=pytorch_lightning.Callback",
}


@pytest.fixture
def copied(run, whole):
    shutil.copytree(whole.folder, run.folder)
    return run


def fails(run, *overrides):
    status = run.status(*overrides)
    assert not (run.folder / "summary.json").exists()
    return status


@pytest.mark.parametrize(("number", "stage"), [(signal.SIGTERM, 1), (signal.SIGINT, 2)])
def test_a_signal_checkpoints_and_the_rerun_does_only_the_rest(
    number, stage, run, whole, once, trained, capsys
):
    handler = signal.getsignal(number)
    once(lambda: os.kill(os.getpid(), number), stage=stage, epoch=28)
    assert fails(run) == 128 + number
    assert f"hydra.sweep.dir={run.folder}" in capsys.readouterr().err
    assert signal.getsignal(number) is handler
    trained.clear()
    assert run.train().members.equals(whole.members)
    assert [epoch for _, epoch in trained] == ([28, 0] if stage == 1 else [28])


@pytest.mark.slow
def test_learnt_projections_and_minibatches_resume_exactly(runs, once):
    overrides = (*GUIDED, "trainer.batch_size=32")
    expected = (runs / "whole").train(*overrides).members
    once(lambda: os.kill(os.getpid(), signal.SIGTERM), stage=1, epoch=20)
    fails(runs / "cut", *overrides)
    assert (runs / "cut").train(*overrides).members.equals(expected)


def logged(run):
    return pd.read_csv(run.folder / "csv" / "metrics.csv")


@pytest.mark.parametrize(
    ("way", "epoch"),
    [
        pytest.param(way, epoch, marks=[] if (way, epoch) == ("fused", 8) else pytest.mark.slow)
        for way in WAYS
        for epoch in (3, 6, 8)  # the ends of two rounds, and within the third
    ],
)
def test_a_sweep_stopped_in_any_round_resumes_exactly(way, epoch, runs, once, monkeypatch):
    rising_for(monkeypatch, {2: 1, 5: 9, 9: 2})
    overrides = (*ROUNDS, WAYS[way])
    whole = (runs / "whole").train(*overrides)
    once(lambda: os.kill(os.getpid(), signal.SIGTERM), stage=1, epoch=epoch)
    assert fails(runs / "cut", *overrides) == 128 + signal.SIGTERM
    epochs, advance = [], Fit.advance
    monkeypatch.setattr(Fit, "advance", lambda fit, now: epochs.append(now) or advance(fit, now))
    cut = (runs / "cut").train(*overrides)
    assert epochs[0] == (1 if (way, epoch) == ("alone", 3) else epoch + 1)  # 1 of the next member
    assert cut.members.equals(whole.members)
    assert (cut.folder / "curves.csv").read_text() == (whole.folder / "curves.csv").read_text()
    assert not (cut.folder / "checkpoints").exists()

    for run in (whole, cut):
        rows = logged(run)
        assert all(own.is_monotonic_increasing for _, own in rows.groupby("dim").step)
        final = rows.dropna(subset="final/elbo").sort_values("dim")
        assert final.epoch.tolist() == [3, 12, 6]
        np.testing.assert_allclose(final["final/elbo"], whole.members.elbo)
    assert logged(whole).query("dim != dim").step.is_monotonic_increasing  # the stage's summary


def test_a_crash_resumes_from_the_last_periodic_checkpoint(run, whole, once, trained, monkeypatch):
    monkeypatch.setattr(jobs, "_LEAST_SECONDS_BETWEEN_CHECKPOINTS", 0)
    once(lambda: 1 / 0, stage=1, epoch=30)
    assert fails(run) == 1
    assert "ZeroDivisionError" in next(run.folder.glob("jobs/*.log")).read_text()
    assert run.train().members.equals(whole.members)
    assert 0 < trained[1][1] < 30


def test_a_job_stops_when_its_file_is_removed(run, once):
    once(lambda: next(run.folder.glob("jobs/*.json")).unlink(), stage=1, epoch=10)
    assert fails(run) != 0
    assert list(run.folder.glob("checkpoints/*"))
    assert not run.results


def test_a_finished_sweep_trains_nothing_again(copied, whole, trained):
    assert copied.train("trainer.memory_gb=2", "shards=3").members.equals(whole.members)
    assert not trained


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model.hidden=9", "model.hidden is 9, not 8"),
        ("seed=1", "seed is 1, not 0"),
        ("data.embedding=axes", 'data.embedding is "axes", not "rotated"'),
        ("projection.dim=2,5,9,15", "add s1-ternary-d15-r0.*leave out s1-ternary-d14-r0"),
        ("seed=0,1", "over one run, and this one is over seed=0, seed=1"),
    ],
)
@pytest.mark.sampled
def test_another_sweep_is_refused(change, message, copied):
    before = {path: path.read_bytes() for path in copied.folder.rglob("*.*")}
    with pytest.raises(InputError, match=message):
        copied.train(change)
    assert {path: path.read_bytes() for path in copied.folder.rglob("*.*")} == before


@pytest.mark.slow
def test_changed_data_is_refused_and_moved_data_is_not(run, tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 4)), columns=list("abcd"))
    frame.assign(y=["u", "v"] * 15).to_csv("t.csv", index=False)
    overrides = ("data=file", "data.label=y", "projection.dim=2")
    run.train(*overrides, "data.path=t.csv")
    shutil.copy("t.csv", "moved.csv")
    (frame + 1).assign(y=["u", "v"] * 15).to_csv("t.csv", index=False)
    with pytest.raises(InputError, match="the data has changed"):
        run.train(*overrides, "data.path=t.csv")
    with pytest.raises(InputError, match=r"t\.csv has changed"):
        average_folders([run.folder], None, [], False)
    average_folders([run.folder], None, ["data.path=moved.csv"], False)
    run.train(*overrides, "data.path=moved.csv")


def test_two_commands_cannot_write_one_folder(copied):
    with locked(copied.folder):
        with pytest.raises(InputError, match="Another command is writing"):
            copied.train()
        with pytest.raises(InputError, match="Another command is writing"):
            average_folders([copied.folder], None, [], False)


def test_files_of_no_sweep_are_not_overwritten(run):
    (run.folder / "results").mkdir(parents=True)
    with pytest.raises(InputError, match="its results would be overwritten"):
        run.train()


def test_a_newer_or_damaged_manifest_is_refused(copied):
    path = copied.folder / "sweep.json"
    path.write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(InputError, match="Upgrade rpvbnn"):
        copied.train()
    path.write_text('{"format_')
    with pytest.raises(InputError, match="is damaged"):
        copied.train()


@pytest.mark.parametrize("damage", ["truncated", "flipped"])
def test_a_damaged_result_is_never_averaged_and_is_trained_again(damage, copied, whole, trained):
    path = copied.results[0]
    content = bytearray(path.read_bytes())
    content[8 + int.from_bytes(content[:8], "little")] ^= damage == "flipped"
    path.write_bytes(content[: -10 if damage == "truncated" else None])
    with pytest.raises(InputError, match=f"Damaged: {path.name}"):
        average_folders([copied.folder], None, [], False)
    assert copied.train().members.equals(whole.members)
    assert [members[0].stage for members, _ in trained] == [1]


@pytest.mark.slow
def test_a_full_disk_loses_no_result(run, whole, trained, monkeypatch, capsys):
    write = store.write_file

    def room_for_one_result(path, content):
        if run.results:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(store, "write_file", room_for_one_result)
        patch.setattr(jobs, "_LEAST_SECONDS_BETWEEN_CHECKPOINTS", 0)
        assert fails(run, "shards=4") == 1
    assert capsys.readouterr().err.count("r0): [Errno 28] No space left") == 3
    trained.clear()
    assert run.train().members.equals(whole.members)
    assert [member.dim for member in trained[0][0]] == [5, 9, 14]


@pytest.mark.slow
def test_failed_jobs_are_all_listed_and_the_rest_can_be_averaged(run, monkeypatch, capsys):
    fit = Fit.run

    def flaky(module, *rest):
        if module.members[0].name in ("s1-ternary-d2-r0", "s1-ternary-d9-r0"):
            raise RuntimeError(f"no memory for {module.members[0].dim}")
        fit(module, *rest)

    monkeypatch.setattr(Fit, "run", flaky)
    assert fails(run, "shards=4") == 1
    message = capsys.readouterr().err
    for part in ("no memory for 2", "no memory for 9", "To resume", "--allow-missing"):
        assert part in message
    assert "Traceback" not in message
    with pytest.raises(InputError, match="2 of the 4 members"):
        average_folders([run.folder], None, [], False)
    average_folders([run.folder], None, [], True)
    assert not run.summary["complete"]
    assert run.summary["missing"] == ["s1-ternary-d2-r0", "s1-ternary-d9-r0"]
    assert "This result is partial" in capsys.readouterr().out


def test_a_launcher_that_gives_up_is_reported_with_what_is_missing(run, monkeypatch, capsys):
    run_jobs = Dispatcher._run_stacked

    def lose_the_second(dispatcher, paths, gpus):
        run_jobs(dispatcher, paths[:1], gpus)
        raise RuntimeError("a worker was killed")

    monkeypatch.setattr(Dispatcher, "_run_stacked", lose_the_second)
    assert fails(run, "shards=2") == 1
    message = capsys.readouterr().err
    assert "no result (s1-ternary-d9-r0, s1-ternary-d14-r0)" in message
    assert "a worker was killed" in message


def test_a_failed_run_does_not_hold_up_the_others(run, once):
    once(lambda: 1 / 0, stage=1, epoch=1)
    assert fails(run, "seed=0,1", "projection.dim=3") == 1
    assert pd.read_csv(run.folder / "index.csv").complete.tolist() == [False, True]
    assert (run / "seed=1").summary["complete"]


def test_a_diverging_member_gets_no_weight_and_spares_its_stack(run, whole, monkeypatch):
    initial = Layout.initial

    def poisoned(*arguments):
        posteriors = initial(*arguments)
        for posterior in posteriors:
            if posterior.dim == 5:
                posterior.mu[:] = np.inf
        return posteriors

    monkeypatch.setattr(Layout, "initial", poisoned)
    members = run.train("averaging.refit=false").members
    assert run.summary["diverged"] == ["s1-ternary-d5-r0"]
    assert any("diverged" in warning for warning in run.summary["warnings"])
    assert members.diverged.tolist() == [False, True, False, False]
    assert members.weight[1] == 0
    assert members.elbo[[0, 2, 3]].equals(whole.members.elbo[[0, 2, 3]])


@pytest.mark.slow
def test_a_sweep_killed_at_random_points_ends_with_the_same_elbos(runs, spawn):
    longer = ("trainer.max_epochs=1500", "trainer.memory_gb=0.00006")  # several stacks a stage
    prelude = "from rpvbnn.sweep import jobs; jobs._LEAST_SECONDS_BETWEEN_CHECKPOINTS = 0.01"

    def start(run):
        process = spawn(run, *longer, prelude=prelude)
        while process.is_alive() and not (run.folder / "sweep.json").exists():
            time.sleep(0.005)
        return process, time.monotonic()

    process, began = start(runs / "whole")
    process.join()
    duration, expected = time.monotonic() - began, (runs / "whole").members
    rng, cut_short = np.random.default_rng(0), 0
    for trial in range(20):
        run, number = runs / f"trial{trial}", (signal.SIGTERM, signal.SIGKILL)[trial % 2]
        process, _ = start(run)
        process.join(rng.uniform(0, duration))
        if process.is_alive():
            os.kill(process.pid, number)
            process.join()
        if not (run.folder / "summary.json").exists():
            assert process.exitcode != 0
            cut_short += 1
        assert run.train(*longer).members.equals(expected)
    assert cut_short


@pytest.mark.parametrize(
    "own",
    [
        (),
        pytest.param(
            ("+model._target_=tests.parts.Residual", "+projection._target_=tests.parts.Squashed"),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["stock", "own parts"],
)
def test_ties_are_resolved_alike_in_memory_and_from_a_folder(own, run, monkeypatch):
    monkeypatch.setattr(Elbo, "is_clearly_above", lambda *elbos: False)
    few = (
        "trainer.max_epochs=4",
        "elbo.max_samples=2",
        "elbo.tolerance=0",
        "averaging.refit=false",
    )
    members = run.train(*few, "projection.dim=2,5", *own).members
    stored = store.Store(run.folder).inventory().results
    problem = jobs.DataCache().load(read_runs(run.folder)[""].config)[1]
    runner = MemoryRunner(problem)
    wanted = resolve_ties(problem, runner.run(list(stored)), runner.load)
    assert [result.elbo.samples for result in (*stored.values(), *wanted)] == [2, 2, 16, 16]
    np.testing.assert_allclose(members.elbo, [result.elbo.value for result in wanted], rtol=1e-12)
    (run.folder / "members.csv").unlink()
    average_folders([run.folder], None, [], False)
    assert run.members.equals(members)
