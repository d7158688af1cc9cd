"""Sorts a sweep's jobs into groups. Members are compared and averaged within a group only."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from rpvbnn.sweep.config import MEMBER_KEYS, Config, to_plain

_LONGEST_NAME = 100
_REFERS_TO_MEMBER = re.compile(r"\$\{[^}]*\.(dim|replicate)\b")

Point = tuple[Any, Any]  # projection.dim and projection.replicate, as the user gave them


@dataclass
class Group:
    overrides: list[str]
    config: Config  # without the member keys
    points: list[Point] = field(default_factory=list)


def find_groups(
    loader: ConfigLoader, master: DictConfig, arguments: Sequence[str]
) -> dict[str, Group]:
    """The groups by the names of their folders. A lone group's name is empty."""
    parser = OverridesParser.create(config_loader=loader)
    (jobs,) = BasicSweeper.split_arguments(parser.parse_overrides(list(arguments)), None)
    value_of = cache(lambda override: parser.parse_overrides([override])[0].value())
    groups: dict[str, Group] = {}

    @cache
    def compose(overrides: tuple[str, ...]) -> DictConfig:
        return loader.load_sweep_config(master, list(overrides))

    @cache
    def refers_to_member(overrides: tuple[str, ...]) -> bool:
        return bool(_REFERS_TO_MEMBER.search(str(OmegaConf.to_container(compose(overrides)))))

    @cache
    def group_of(overrides: tuple[str, ...]) -> tuple[Group, Point]:
        config = to_plain(compose(overrides))
        point = config["projection"].pop("dim", None), config["projection"].pop("replicate", 0)
        identity = json.dumps(config, sort_keys=True, default=str)
        return groups.setdefault(identity, Group(list(overrides), config)), point

    for job in jobs:
        own = {_key(override): override for override in job if _key(override) in MEMBER_KEYS}
        shared = tuple(override for override in job if _key(override) not in MEMBER_KEYS)
        group, default = group_of(tuple(job) if refers_to_member(shared) else shared)
        dim, replicate = (
            value_of(own[key]) if key in own else value
            for key, value in zip(MEMBER_KEYS, default, strict=True)
        )
        group.points.append((dim, replicate))
    return _named(list(groups.values()))


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def _named(groups: Sequence[Group]) -> dict[str, Group]:
    """After the overrides that tell them apart, as in `data=simulate1,seed=0`."""
    common = set.intersection(*(set(group.overrides) for group in groups))
    named: dict[str, Group] = {}
    for group in groups:
        full = ",".join(sorted(o.lstrip("+") for o in group.overrides if o not in common))
        name = re.sub(r"[^\w=,.+-]", "_", full)
        if name in named or len(name.encode()) > _LONGEST_NAME:
            name = f"{name[:50]}-{hashlib.sha256(full.encode()).hexdigest()[:8]}"
        named[name] = group
    return named
