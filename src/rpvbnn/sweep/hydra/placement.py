"""What each launcher must be told, so that a job gets one GPU if there are any."""

from pathlib import Path
from typing import Any

from omegaconf import DictConfig, open_dict, read_write

from rpvbnn.devices import say_once, usable_gpus
from rpvbnn.sweep.folder.gpus import offer_gpus
from rpvbnn.sweep.hydra.ray_cluster import start_ray

_SLURM_KEYS = ("gpus_per_node", "gpus_per_task", "gres", "additional_parameters")
_NO_GPU = (
    "The jobs ask SLURM for no GPU, so they train on the CPU. "
    "trainer.accelerator=gpu asks for one each."
)


def launcher_kind(config: DictConfig) -> str:
    return str(config.hydra.launcher["_target_"]).rpartition(".")[2].removesuffix("Launcher")


def runs_elsewhere(config: DictConfig) -> bool:
    """Whether the jobs may have GPUs that this machine lacks."""
    kind, launcher = launcher_kind(config), config.hydra.launcher
    return kind == "Slurm" or (kind == "Ray" and (launcher.ray.init.address or "local") != "local")


def place_jobs(config: DictConfig) -> None:
    """Changes the launcher's config, and starts Ray if that is it. The folder must be claimed."""
    kind, launcher = launcher_kind(config), config.hydra.launcher
    accelerator, cards = config.trainer.accelerator, None
    wanted = accelerator in ("gpu", "cuda")
    if kind in ("Stacked", "Joblib", "Local"):
        cards = usable_gpus(accelerator) or None
        if cards and kind == "Joblib" and launcher.n_jobs == -1:
            _set(launcher, "n_jobs", len(cards))
    elif kind == "Slurm" and accelerator != "cpu" and not _asks_for_gpus(launcher):
        if wanted:
            _set(launcher, "gpus_per_node", 1)
        else:
            cards = []
            say_once(_NO_GPU)
    elif kind == "Ray":
        found, remote = start_ray(launcher.ray.init), launcher.ray.remote
        if remote.get("num_gpus") is None:
            _set(remote, "num_gpus", int(wanted or (accelerator == "auto" and found > 0)))
        cards = None if remote.num_gpus or accelerator == "cpu" else []
    offer_gpus(Path(str(config.hydra.sweep.dir)).expanduser(), cards)


def _asks_for_gpus(launcher: DictConfig) -> bool:
    return any("gpu" in f"{key} {launcher[key]}" for key in _SLURM_KEYS if launcher[key])


def _set(node: DictConfig, key: str, value: Any) -> None:
    with read_write(node), open_dict(node):
        node[key] = value
