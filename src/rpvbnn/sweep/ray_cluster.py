"""Starts Ray ahead of its Hydra launcher, so that a local cluster talks to nothing outside."""

import os
from contextlib import ExitStack
from typing import Any, cast
from unittest.mock import patch

from omegaconf import DictConfig, OmegaConf


def start_ray(init: DictConfig) -> None:
    """`init` holds the arguments of `ray.init`."""
    given = cast(dict[str, Any], OmegaConf.to_container(init, resolve=True))
    options = {"include_dashboard": False, **given, "address": given.get("address") or "local"}
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if options["address"] == "local":
        # Despite its name, this is Ray's only way to keep to loopback, on Linux too.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray

    if ray.is_initialized():
        return
    with ExitStack() as patches:
        if not options["include_dashboard"]:
            # Ray would still start the dashboard's process, which queries cloud metadata
            # addresses even with usage statistics off. There is no option against that.
            patches.enter_context(patch("ray._private.node.Node.start_api_server"))
        ray.init(**options)
