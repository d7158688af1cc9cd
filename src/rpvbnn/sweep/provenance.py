"""What it takes to repeat a run: versions, the commit and the device."""

import json
import platform
import subprocess
from importlib import metadata
from pathlib import Path

import torch

from rpvbnn import __version__

_LIBRARIES = ("torch", "pytorch-lightning", "hydra-core", "numpy", "numba", "scipy", "scikit-learn")
_CHECKOUT = Path(__file__).resolve().parents[3]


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
