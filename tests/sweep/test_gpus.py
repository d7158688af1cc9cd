"""Which GPU a job gets. The cards are faked."""

import json
import multiprocessing
import os
import time
from itertools import pairwise

import pytest
import torch

from rpvbnn import devices
from rpvbnn.cli import main
from rpvbnn.errors import InputError
from rpvbnn.model import mixture
from rpvbnn.model.members import Member
from rpvbnn.sweep import jobs, launching, placement
from rpvbnn.sweep.config import composed, to_plain
from rpvbnn.sweep.launching import Dispatcher
from rpvbnn.training import gate

H100, V100 = (9, 0), (7, 0)


@pytest.fixture
def placed(tmp_path, monkeypatch):
    """A launcher's config, its shards and the cards on offer, as its jobs are launched."""

    def place(launcher, *overrides, in_ray=0):
        if launcher != "stacked":
            pytest.importorskip(f"hydra_plugins.hydra_{launcher.partition('_')[0]}_launcher")
        monkeypatch.setattr(placement, "start_ray", lambda init: in_ray)
        given = [f"hydra/launcher={launcher}", f"hydra.sweep.dir={tmp_path}", *overrides]
        with composed(given) as config:
            dispatcher = Dispatcher(config, [])
            dispatcher.data.load(to_plain(config))
            gpus = placement.local_gpus(config)
            shards = placement.count_shards(config, gpus)
            placement.place_jobs(config, gpus)
        path = tmp_path / ".gpus" / "offer.json"
        offer = json.loads(path.read_text())["cards"] if path.exists() else None
        return config.hydra.launcher, shards, offer

    return place


@pytest.mark.parametrize(
    ("card", "driven"),
    [
        (V100, False),
        ((8, 9), True),
        (H100, True),
        ((9, 1), False),
        ((11, 0), False),
        ((13, 0), True),
    ],
)
def test_a_card_without_kernels_is_passed_over_with_a_reason(card, driven, cards, caplog):
    cards(card)
    assert devices.resolve_device("auto").type == ("cuda" if driven else "cpu")
    assert (f"compute capability {card[0]}.{card[1]}" in caplog.text) != driven
    if not driven:
        with pytest.raises(InputError, match="no kernels for the Card"):
            devices.resolve_device("gpu")


@pytest.mark.parametrize("launcher", ["stacked", "joblib", "submitit_local"])
def test_local_launchers_start_a_job_for_each_usable_card(launcher, cards, placed, monkeypatch):
    cards(H100, V100, H100, H100)
    monkeypatch.setenv(devices.VISIBLE, "4,5,GPU-a,7")
    config, shards, offer = placed(launcher)
    assert (shards, config.get("n_jobs", 3), offer) == (3, 3, ["4", "GPU-a", "7"])
    assert placed(launcher, "trainer.accelerator=cpu")[2] is None


@pytest.mark.parametrize(
    ("override", "asked", "offer"),
    [
        ("trainer.accelerator=auto", None, []),
        ("trainer.accelerator=gpu", 1, None),
        ("hydra.launcher.gres=gpu:a100:1", None, None),
        ("trainer.accelerator=cpu", None, None),
    ],
)
def test_slurm_is_asked_for_a_gpu_from_a_node_without(
    override, asked, offer, cards, placed, caplog
):
    cards()
    config, _, offered = placed("submitit_slurm", override)
    assert (config.gpus_per_node, offered) == (asked, offer)
    assert ("train on the CPU" in caplog.text) == (offer == [])


@pytest.mark.parametrize(
    ("in_ray", "more", "reserved", "offer"),
    [(4, [], 1, None), (0, [], 0, []), (4, ["hydra.launcher.ray.remote.num_gpus=0"], 0, [])],
)
def test_ray_reserves_a_gpu_or_hides_them_all(in_ray, more, reserved, offer, cards, placed):
    cards()
    config, _, offered = placed("ray", *more, in_ray=in_ray)
    assert (config.ray.remote.num_gpus, offered) == (reserved, offer)


def job(root, number):
    """Holds its card until two jobs have begun."""
    with placement.own_gpu(root), placement.own_gpu(root):
        began = time.monotonic()
        (root / f"began-{number}").touch()
        while len(list(root.glob("began-*"))) < 2:
            time.sleep(0.01)
        time.sleep(0.1)
        record = [os.environ[devices.VISIBLE], began, time.monotonic()]
    (root / f"{number}.json").write_text(json.dumps(record))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_each_job_sees_one_card_and_has_it_to_itself(tmp_path):
    placement.offer_gpus(tmp_path, ["2", "MIG-a/1"])
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=job, args=(tmp_path, n), daemon=True) for n in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(30)
    records = sorted(json.loads((tmp_path / f"{n}.json").read_text()) for n in range(4))
    assert {card for card, _, _ in records} == {"2", "MIG-a/1"}
    for (card, _, ended), (other, began, _) in pairwise(records):
        assert card != other or ended < began


@pytest.mark.slow
@pytest.mark.parametrize(
    "launcher",
    [
        "hydra.launcher.workers=2",
        "hydra/launcher=joblib",
        "hydra/launcher=submitit_local",
        "hydra/launcher=joblib hydra/sweeper=basic",
    ],
)
def test_real_processes_take_the_cards_on_offer(launcher, run, spawn):
    prelude = (
        "from rpvbnn.sweep import placement\n"
        "placement.usable_gpus = lambda accelerator: ['GPU-a', 'GPU-b']"
    )
    spy = (
        "+callbacks.spy._target_=tests.sweep.card_spy.CardSpy",
        f"+callbacks.spy.folder={run.folder}",
    )
    short = ("projection.dim=2,3", "shards=2", "averaging.refit=false", "trainer.max_epochs=1")
    process = spawn(run, *launcher.split(), *spy, *short, prelude=prelude)
    process.join()
    assert process.exitcode == 0, run.folder.with_suffix(".log").read_text()
    assert {path.read_text() for path in run.folder.glob("card-*")} == {"GPU-a", "GPU-b"}


@pytest.mark.parametrize(("slurm_gave", "seen"), [(False, ""), (True, "3")])
def test_a_job_uses_no_card_that_it_was_not_given(slurm_gave, seen, tmp_path, monkeypatch):
    placement.offer_gpus(tmp_path, [])
    monkeypatch.setattr(placement, "_this_process", lambda: "another")
    monkeypatch.setenv(devices.VISIBLE, "3")
    for name in ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS"):
        monkeypatch.setenv(name, "3") if slurm_gave else monkeypatch.delenv(name, raising=False)
    with placement.own_gpu(tmp_path):
        assert os.environ[devices.VISIBLE] == seen


@pytest.mark.parametrize("way", ["trainer.engine=auto", "+trainer.gradient_clip_val=1"])
def test_a_cpu_fit_never_initialises_cuda(way, cards, run, monkeypatch):
    cards(H100)
    monkeypatch.setattr(torch.cuda, "_lazy_init", lambda: 1 / 0)
    monkeypatch.setattr(torch.cuda.random, "_lazy_init", lambda: 1 / 0)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)  # torch 2.11
    assert run.train(way, "projection.dim=2", "trainer.max_epochs=2").summary["complete"]


@pytest.fixture
def untouchable(cards, monkeypatch):
    """Two cards, and a failure if anything asks about them in a way that would start CUDA."""
    cards(H100, H100)
    for name in ("_lazy_init", "get_device_capability", "current_device"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: pytest.fail("CUDA was started"))


def test_a_small_sweep_stays_in_this_process_on_the_cpu_engine(untouchable, run, trained):
    run.train("trainer.accelerator=auto", "trainer.max_epochs=2", "averaging.refit=false")
    assert [len(members) for members, _ in trained] == [4]
    assert (run.summary["engine"], run.summary["provenance"]["device"]) == ("cpu", "cpu")


def test_a_large_stage_gets_a_job_for_each_card(cards, run, monkeypatch):
    cards(H100, H100)
    monkeypatch.setattr(gate, "_LEAST_GPU_ROWS", 0)
    monkeypatch.setattr(gate, "_GPU_START_SECONDS", 0)
    monkeypatch.setattr(Dispatcher, "_run", lambda _, jobs, gpus: pytest.exit((len(jobs), gpus)))
    with pytest.raises(pytest.exit.Exception) as stopped:
        run.train("trainer.accelerator=auto")
    assert stopped.value.msg == (2, ["0", "1"])


def test_the_commands_and_their_reports_obey_accelerator_cpu(untouchable, desk, monkeypatch):
    monkeypatch.setattr(gate, "_LEAST_GPU_ROWS", 0)
    for module in (gate, mixture):
        monkeypatch.setattr(module, "_GPU_START_SECONDS", 0)
    table, cpu = ("tumours.csv", "--label", "diagnosis"), ("--accelerator", "cpu")
    short = ("--method", "paper", "--set", "trainer.max_epochs=2", "--set", "averaging.max_dim=2")
    assert main(["fit", *table, *short, *cpu, "--out", "model"]) == 0
    assert main(["predict", "model", *table, *cpu, "--out", "scored.csv"]) == 0


@pytest.mark.parametrize(
    ("rows", "members", "threads", "changes", "device"),
    [
        # A member has about 3,300 weights, and 10,000 epochs of 1,000 rows take it 3.4 seconds.
        (1000, 8, 2, {}, "cpu"),
        (1000, 16, 2, {}, "cuda"),
        (1000, 16, 4, {}, "cpu"),
        (1000, 1, 64, {"trainer.max_epochs": 100_000}, "cuda"),
        (1000, 8, 2, {"trainer.engine": "autograd"}, "cuda"),
        (999, 999, 2, {}, "cpu"),
        (50, 1, 2, {"trainer.accelerator": "gpu"}, "cuda"),
    ],
)
def test_auto_takes_a_gpu_only_for_work_that_repays_its_start(
    rows, members, threads, changes, device, cards, make_problem, monkeypatch
):
    cards(H100)
    problem = make_problem(rows=rows, **{"trainer.max_epochs": 10_000} | changes)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    stage = [Member(1, "ternary", 100, replicate) for replicate in range(members)]
    assert gate.device_for(problem, stage).type == device


def test_on_a_cluster_a_job_scores_the_model(run, whole, monkeypatch):
    """The `basic` launcher stands for SLURM, and `whole` was scored by the sweep's own process."""
    monkeypatch.setattr(launching, "runs_elsewhere", lambda config: True)
    monkeypatch.setattr(launching, "predict_all", lambda *_: pytest.fail("on the login node"))
    run.train("hydra/launcher=basic", "shards=1")
    for key in ("test", "train", "best_member", "equal_mean"):
        assert run.summary[key] == whole.summary[key]
    assert not (run.folder / "jobs").exists()


def test_a_scoring_job_that_fails_names_the_cure(run, monkeypatch):
    monkeypatch.setattr(launching, "runs_elsewhere", lambda config: True)
    monkeypatch.setattr(jobs, "answer_requests", lambda *_: 1 / 0)
    with pytest.raises(InputError, match=r"(?s)could not be scored.*by zero.*rpvbnn average"):
        run.train("projection.dim=2", "trainer.max_epochs=2")


@pytest.mark.slow
def test_a_job_in_another_process_scores_the_model(run, whole, spawn):
    pytest.importorskip("submitit")
    prelude = "from rpvbnn.sweep import launching\nlaunching.runs_elsewhere = lambda config: True"
    process = spawn(run, "hydra/launcher=submitit_local", "shards=1", prelude=prelude)
    process.join()
    log = run.folder.with_suffix(".log").read_text()
    assert (process.exitcode, "Scoring the model in a job" in log) == (0, True), log
    assert run.summary["test"] == pytest.approx(whole.summary["test"], rel=1e-3)
