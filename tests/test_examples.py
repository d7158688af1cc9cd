"""Each example, run by the commands in its own docstring; and the examples in the source."""

import ast
import doctest
import importlib
import json
import runpy
import shlex
from pathlib import Path

import pytest

from rpvbnn.sweep.main import train

EXAMPLES = Path(__file__).parents[1] / "examples"
COMMANDS = [
    shlex.split(line)[1:]
    for path in sorted(EXAMPLES.glob("*.py"))
    for line in ast.get_docstring(ast.parse(path.read_text())).splitlines()
    if line.startswith("python ")
]


@pytest.mark.slow
@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[-1].rpartition(".")[2])
def test_an_example_learns(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if command[0] == "train.py":
        train([*command[1:], "logger=none", "averaging.refit=false"])
        summary = json.loads(next(tmp_path.glob("outputs/*/summary.json")).read_text())
        assert summary["beats_majority"]
    else:
        names = runpy.run_path(str(EXAMPLES.parent / command[0]), run_name="__main__")
        assert names["trainer"].callback_metrics["test/accuracy"] > 0.9


@pytest.mark.parametrize(
    "name", ["nn.linear", "nn.mlp", "nn.priors", "training.module", "data.modules"]
)
def test_the_examples_in_docstrings(name):
    failed, tried = doctest.testmod(importlib.import_module(f"rpvbnn.{name}"))
    assert (failed, tried > 0) == (0, True)
