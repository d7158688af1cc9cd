"""From a group's config to its data and its `Problem`, which a process builds once."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING

from rpvbnn.data.sources import Data, load_data
from rpvbnn.errors import InputError
from rpvbnn.sweep.config import Config, to_settings

if TYPE_CHECKING:
    from rpvbnn.training.problem import Problem


def prepare(config: Config, data_hash: str | None = None) -> tuple[Data, "Problem"]:
    """With `data_hash`, insist on the very rows that the sweep began with."""
    text = json.dumps(config, sort_keys=True)
    if data_hash is not None and _prepare(text)[0].hash != data_hash:
        forget()  # a worker may outlive the sweep that it read the file for
        if _prepare(text)[0].hash != data_hash:
            source = config["data"].get("path") or config["data"].get("root") or "the simulation"
            raise InputError(
                f"The data in {source} has changed since the sweep began. "
                "Restore it, or start a sweep in a new folder."
            )
    return _prepare(text)


def forget() -> None:
    _prepare.cache_clear()


@lru_cache(maxsize=1)
def _prepare(text: str) -> tuple[Data, "Problem"]:
    config = json.loads(text)
    settings = to_settings(config)
    data = load_data(config["data"], settings.seed)
    # Torch takes seconds to import, so bad settings and files are reported first.
    from rpvbnn.training.problem import Problem

    return data, Problem(data.train, settings)
