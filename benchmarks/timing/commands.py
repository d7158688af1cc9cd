"""Runs the project's commands as a user would."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[2]
RPVBNN = Path(sys.executable).with_name("rpvbnn")


def python_path(*first: str | Path) -> str:
    """PYTHONPATH, with these folders put before any that it has."""
    return os.pathsep.join(filter(None, [*map(str, first), os.environ.get("PYTHONPATH")]))


def run(*command: str | Path, source: Path = ROOT) -> float:
    """Wall seconds from start to exit, with the package taken from the checkout `source`."""
    variables = os.environ | {"PYTHONPATH": python_path(source / "src")}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    start = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    if "Training with autograd" in done.stderr:  # which would explain a slow run
        print(done.stderr, file=sys.stderr)
    if done.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return time.perf_counter() - start
