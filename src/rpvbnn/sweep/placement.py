"""Decide how many jobs a launcher gets, and see that each job has one GPU if there are any.

Where no scheduler hands out GPUs, the sweep lists them in its folder. A job takes a free one by
locking a file, so a GPU trains one job at a time, however many processes a launcher starts.
"""

import json
import os
import platform
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, cast
from urllib.parse import quote

import torch
from filelock import BaseFileLock, FileLock, Timeout
from omegaconf import DictConfig, OmegaConf, open_dict, read_write

from rpvbnn.atomic import write_file
from rpvbnn.devices import VISIBLE, say_once, usable_gpus
from rpvbnn.errors import InputError
from rpvbnn.sweep.config import sweep_folder
from rpvbnn.sweep.process import replaced

_DEFAULT_SHARDS = {"Basic": None, "Local": 2}
_CLUSTER_SHARDS = 8
_SLURM_GPU_KEYS = ("gpus_per_node", "gpus_per_task", "gres", "additional_parameters")
_SLURM_GPU_VARIABLES = {"SLURM_JOB_GPUS", "SLURM_STEP_GPUS"}
_OFFER = Path(".gpus", "offer.json")
_POLL_SECONDS = 0.1

# CUDA reads VISIBLE once, so a process that a launcher uses again keeps its GPU.
_own: list[str] = []


def launcher_kind(config: DictConfig) -> str:
    """Name the launcher: Stacked, Basic, Joblib, Local (of submitit), Slurm, Ray or another."""
    return str(config.hydra.launcher["_target_"]).rpartition(".")[2].removesuffix("Launcher")


def runs_elsewhere(config: DictConfig) -> bool:
    """Tell whether the jobs may run on other machines, with GPUs that this one lacks."""
    if launcher_kind(config) == "Ray":
        return (config.hydra.launcher.ray.init.address or "local") != "local"
    return launcher_kind(config) == "Slurm"


def local_gpus(config: DictConfig) -> list[str]:
    """List the GPUs that the sweep may hand out itself, as no scheduler does."""
    local = launcher_kind(config) in ("Stacked", "Joblib", "Local")
    return usable_gpus(config.trainer.accelerator) if local else []


def count_shards(config: DictConfig, gpus: Sequence[str]) -> int | None:
    """Count the jobs for each run of a stage on these `local_gpus`. None: one for each member."""
    if config.shards is not None:
        return positive_integer("shards", config.shards)
    kind = launcher_kind(config)
    if kind == "Stacked":
        return count_workers(config, gpus)
    if gpus:
        return len(gpus)
    if kind == "Joblib":
        import joblib  # an extra

        return joblib.effective_n_jobs(config.hydra.launcher.n_jobs)
    return _DEFAULT_SHARDS.get(kind, _CLUSTER_SHARDS)


def count_workers(config: DictConfig, gpus: Sequence[str]) -> int:
    """Count the processes of the `stacked` launcher."""
    if config.hydra.launcher.workers is None:
        return max(1, len(gpus))
    return positive_integer("hydra.launcher.workers", config.hydra.launcher.workers)


def positive_integer(key: str, value: Any) -> int:
    if type(value) is not int or value < 1:
        raise InputError(f"{key} must be an integer from 1; got {value!r}.")
    return value


def place_jobs(config: DictConfig, local: Sequence[str]) -> None:
    """Make the launcher ask for GPUs, or offer the `local_gpus`. This also starts Ray."""
    kind = launcher_kind(config)
    launcher = config.hydra.launcher
    accelerator = config.trainer.accelerator
    required = accelerator in ("gpu", "cuda")
    gpus = local or None
    if local and kind == "Joblib" and launcher.n_jobs == -1:
        _set(launcher, "n_jobs", len(local))
    elif kind == "Slurm" and accelerator != "cpu" and not _asks_for_gpus(launcher):
        if required:
            _set(launcher, "gpus_per_node", 1)
        else:
            gpus = []
            say_once(
                "The jobs ask SLURM for no GPU, so they train on the CPU. "
                "trainer.accelerator=gpu asks for one each."
            )
    elif kind == "Ray":
        available = start_ray(launcher.ray.init) > 0
        remote = launcher.ray.remote
        if remote.get("num_gpus") is None:
            _set(remote, "num_gpus", int(required or (accelerator == "auto" and available)))
        gpus = None if remote.num_gpus or accelerator == "cpu" else []
    offer_gpus(sweep_folder(config), gpus)


def _asks_for_gpus(launcher: DictConfig) -> bool:
    return any("gpu" in f"{key} {launcher[key]}" for key in _SLURM_GPU_KEYS if launcher[key])


def _set(node: DictConfig, key: str, value: Any) -> None:
    with read_write(node), open_dict(node):
        node[key] = value


def start_ray(init: DictConfig) -> float:
    """Call `ray.init` so that a local cluster talks to nothing outside, and count its GPUs."""
    given = cast(dict[str, Any], OmegaConf.to_container(init, resolve=True))
    options = {"include_dashboard": False, **given, "address": given.get("address") or "local"}
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if options["address"] == "local":
        # Despite its name, this is Ray's only way to keep to loopback, on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    if not ray.is_initialized():
        with nullcontext() if options["include_dashboard"] else without_dashboard_process():
            ray.init(**options)
    return ray.cluster_resources().get("GPU", 0)


def without_dashboard_process() -> AbstractContextManager[None]:
    """Keep Ray from starting a process that queries cloud metadata even with the dashboard off.

    Ray has no option for that, so this replaces a private method, and raises if it is renamed.
    """
    from ray._private.node import Node

    return replaced(Node, "start_api_server", lambda *arguments, **more: None)


def offer_gpus(root: Path, gpus: Sequence[str] | None) -> None:
    """List the GPUs that jobs may take. With None, they keep what their launcher shows them."""
    if gpus is None:
        (root / _OFFER).unlink(missing_ok=True)
    else:
        write_file(root / _OFFER, json.dumps({"cards": list(gpus), "sweep": _this_process()}))


@contextmanager
def own_gpu(root: Path) -> Iterator[None]:
    """Take a free GPU and hide the others. Enter this before anything in the process uses CUDA."""
    offer = json.loads((root / _OFFER).read_bytes()) if (root / _OFFER).exists() else None
    if offer is None or offer["sweep"] == _this_process():
        yield
    elif not offer["cards"]:
        if not _SLURM_GPU_VARIABLES & os.environ.keys():  # a partition may give one unasked
            os.environ[VISIBLE] = ""
        yield
    else:
        gpu, lock = _wait_for_gpu((root / _OFFER).parent, _own or offer["cards"])
        _own[:] = [gpu]
        os.environ[VISIBLE] = gpu
        try:
            yield
        finally:
            torch.cuda.empty_cache()  # for the GPU's next job
            lock.release()


def _wait_for_gpu(folder: Path, gpus: Sequence[str]) -> tuple[str, BaseFileLock]:
    while True:
        for gpu in gpus:
            lock = FileLock(folder / f"{quote(gpu, safe='')}.lock", is_singleton=True)
            with suppress(Timeout):
                lock.acquire(timeout=0)
                return gpu, lock
        time.sleep(_POLL_SECONDS)


def _this_process() -> str:
    return f"{platform.node()}:{os.getpid()}"
