import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from rpvbnn import __version__
from rpvbnn.cli import main, options
from rpvbnn.data.views import VIEWS

LIGHTNING = {"pytorch_lightning", "torchmetrics", "torchvision", "torch._dynamo"}


def imported_by(*arguments, prefix=()):
    command = [*prefix, sys.executable, "-X", "importtime", "-m", "rpvbnn", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    # A package that `import_module` imports is not listed itself.
    names = [line.rpartition("|")[2].strip().split(".") for line in lines]
    return {".".join(name[:depth]) for name in names for depth in (1, 2)}


def test_help_imports_nothing_heavy():
    modules = imported_by("fit", "--help")
    assert "argparse" in modules
    assert not modules & {"numpy", "pandas", "torch", "hydra"}


def test_example_does_not_import_torch():
    modules = imported_by("example")
    assert "pandas" in modules
    assert "torch" not in modules


def test_predict_imports_only_what_a_prediction_needs(fitted):
    modules = imported_by("predict", fitted.model, fitted.table, "--label=diagnosis")
    assert {"torch", "scipy.special"} <= modules
    unused = {"matplotlib", "jinja2", "hydra", "numba", "sklearn", "statsmodels"}
    assert not modules & {*LIGHTNING, *unused, "scipy.stats", "scipy.optimize"}


@pytest.mark.slow
def test_fit_does_not_import_lightning(fitted):
    modules = imported_by(
        "fit", fitted.table, "--label=diagnosis", "--out=m", "--set=trainer.max_epochs=1"
    )
    assert "matplotlib" in modules
    assert not modules & {*LIGHTNING, "hydra", "wandb"}


@pytest.mark.slow
def test_a_sweep_on_a_fused_engine_does_not_import_lightning(can_isolate):
    offline = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"] * can_isolate
    sweep = ["-m", "projection.dim=2,3", "trainer.max_epochs=1", "trainer.accelerator=cpu"]
    modules = imported_by("train", *sweep, prefix=offline)
    assert "wandb" in modules
    assert not modules & LIGHTNING


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "predict {model} {table} --trust own.Part",
        "train projection.dim=2 trainer.max_epochs=1 logger=none "
        "+hydra.callbacks.a._target_=own.Part",
    ],
)
def test_a_file_that_a_users_code_left_open_is_flushed(command, fitted):
    code = "from hydra.experimental.callback import Callback\nclass Part(Callback): ...\n"
    Path("own.py").write_text(
        code + "import sys\nsys.log = open('log', 'w')\nsys.log.write('kept')"
    )
    imported_by(*command.format(**vars(fitted)).split())
    assert Path("log").read_text() == "kept"


def test_an_earlier_exit_handler_still_runs(fitted):
    code = "import atexit, rpvbnn.cli; atexit.register(print, 'ran'); rpvbnn.cli.program('inspect')"
    printed = subprocess.check_output([sys.executable, "-c", code, fitted.table], text=True)
    assert printed.endswith("ran\n")


def test_the_view_flag_offers_every_view():
    assert set(options.VIEWS) == set(VIEWS)


@pytest.mark.slow
def test_the_estimator_predicts_without_lightning(fitted):
    code = (
        "import sys, pandas, rpvbnn\n"
        "rpvbnn.RPVBNNClassifier.load(sys.argv[1]).predict(pandas.read_csv(sys.argv[2]))\n"
        "assert 'pytorch_lightning' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, fitted.model, fitted.table], check=True)


@pytest.mark.parametrize("command", ["example", "inspect", "fit", "predict", "evaluate", "average"])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: rpvbnn {command}" in capsys.readouterr().out


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"rpvbnn {__version__}\n"


def test_train_gets_its_arguments_untouched(monkeypatch):
    calls = []
    monkeypatch.setattr("rpvbnn.sweep.main.train", calls.append)
    assert main(["train", "-m", "projection.dim=1,2", "--help"]) == 0
    assert calls == [["-m", "projection.dim=1,2", "--help"]]


def test_a_full_disk_takes_one_line_and_leaves_nothing(refused, fitted, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in refused("predict", fitted.model, fitted.table, "--out=p.csv")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_while_writing_exits_non_zero_and_leaves_nothing(fitted, monkeypatch, number):
    handler = signal.getsignal(signal.SIGTERM)
    # A shell's background jobs start with SIGINT ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    monkeypatch.setattr(os, "fsync", lambda descriptor: signal.raise_signal(number))
    try:
        status = main(["predict", str(fitted.model), str(fitted.table), "--out=p.csv"])
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert status == 128 + number
    assert not list(Path().iterdir())
    assert signal.getsignal(signal.SIGTERM) == handler
