"""What it takes to repeat a run: versions, the code and the device."""

import hashlib
import inspect
import json
import platform
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from rpvbnn import __version__
from rpvbnn.errors import InputError
from rpvbnn.parts import TARGET, locate
from rpvbnn.settings import flatten

_LIBRARIES = (
    "torch",
    "pytorch-lightning",
    "hydra-core",
    "numpy",
    "numba",
    "scipy",
    "scikit-learn",
    "pandas",
)
_CHECKOUT = Path(__file__).resolve().parents[3]


def code(config: Mapping[str, Any]) -> dict[str, Any]:
    """With a digest of our own source, and of each file that defines a `_target_` of `config`."""
    files = {"rpvbnn": sorted(Path(__file__).parents[1].rglob("*.py"))}
    for key, target in flatten(config).items():
        if key.endswith(TARGET):
            with suppress(TypeError, InputError):  # a built-in has no file
                files[target] = [Path(inspect.getfile(locate(key, target)))]
    sources = {
        name: hashlib.sha256(
            b"".join(path.read_bytes() for path in paths if path.is_file())
        ).hexdigest()[:16]
        for name, paths in files.items()
    }
    return {"versions": versions(), "git_commit": git_commit(), "sources": sources}


def versions() -> dict[str, str]:
    own = {"rpvbnn": __version__, "python": platform.python_version()}
    return own | {library: metadata.version(library) for library in _LIBRARIES}


def git_commit() -> str | None:
    """Of rpvbnn itself, with `-dirty` if it has been edited. A wheel has none."""
    try:
        if (_CHECKOUT / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=_CHECKOUT, text=True, stderr=subprocess.DEVNULL
            ).strip()
        origin = json.loads(metadata.distribution("rpvbnn").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    except (OSError, subprocess.CalledProcessError, metadata.PackageNotFoundError):
        return None


def device_name(device: torch.device) -> str:
    return f"cuda ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"
