"""Starts Ray ahead of its Hydra launcher, so that a local cluster talks to nothing outside."""

import os
from contextlib import AbstractContextManager, ExitStack
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from rpvbnn.sweep.process import replaced


def start_ray(init: DictConfig) -> float:
    """`init` holds the arguments of `ray.init`. Returns the cluster's count of GPUs."""
    given = cast(dict[str, Any], OmegaConf.to_container(init, resolve=True))
    options = {"include_dashboard": False, **given, "address": given.get("address") or "local"}
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if options["address"] == "local":
        # Despite its name, this is Ray's only way to keep to loopback, on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    if not ray.is_initialized():
        with ExitStack() as patches:
            if not options["include_dashboard"]:
                patches.enter_context(without_dashboard_process())
            ray.init(**options)
    return ray.cluster_resources().get("GPU", 0)


def without_dashboard_process() -> AbstractContextManager[None]:
    """Ray starts it even with the dashboard off, and it then queries cloud metadata addresses.

    There is no option against that, so this raises if Ray has renamed the private method.
    """
    from ray._private.node import Node

    return replaced(Node, "start_api_server", lambda *arguments, **more: None)
