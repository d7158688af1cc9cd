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


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "rpvbnn", *map(str, arguments)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}


def test_help_imports_nothing_heavy():
    modules = imported_by("fit", "--help")
    assert "argparse" in modules
    assert not modules & {"numpy", "pandas", "torch", "hydra"}


def test_example_does_not_import_torch():
    modules = imported_by("example")
    assert "pandas" in modules
    assert "torch" not in modules


@pytest.mark.slow
def test_predict_imports_neither_lightning_nor_plots(fitted):
    modules = imported_by("predict", fitted.model, fitted.table)
    assert "torch" in modules
    assert not modules & {"pytorch_lightning", "matplotlib", "hydra"}


@pytest.mark.slow
def test_fit_does_not_import_lightning(fitted):
    small = ["--set=trainer.max_epochs=1", "--set=projection.families=[principal]"]
    modules = imported_by("fit", fitted.table, "--label=diagnosis", "--out=m", *small)
    assert "matplotlib" in modules
    assert not modules & {"pytorch_lightning", "hydra", "wandb"}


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
