"""Sorts a sweep's jobs into groups. Members are compared and averaged within a group only."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product

from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from rpvbnn.errors import InputError
from rpvbnn.settings import Point
from rpvbnn.sweep.config import MEMBER_KEYS, Config
from rpvbnn.sweep.hydra.config import to_plain

_LONGEST_NAME = 100
_REFERS_TO_MEMBER = re.compile(r"\$\{[^}]*\.(dim|replicate)\b")


@dataclass
class Group:
    overrides: list[str]
    config: Config  # without the member keys
    points: list[Point] = field(default_factory=list)
    swept: dict[str, str] = field(default_factory=dict)  # the overrides that others do not share


def find_groups(
    loader: ConfigLoader, master: DictConfig, arguments: Sequence[str]
) -> dict[str, Group]:
    """The groups by the names of their folders. A sweep's only group's name is empty."""
    parser = OverridesParser.create(config_loader=loader)
    axes = {o.get_key_element(): _values(o) for o in parser.parse_overrides(list(arguments))}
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
        point = pop_point(config)
        identity = json.dumps(config, sort_keys=True, default=str)
        return groups.setdefault(identity, Group(list(overrides), config)), point

    for job in product(*axes.values()):
        own = {_key(override): override for override in job if _key(override) in MEMBER_KEYS}
        shared = tuple(override for override in job if _key(override) not in MEMBER_KEYS)
        group, default = group_of(tuple(job) if refers_to_member(shared) else shared)
        given = {key.removeprefix("projection."): value_of(line) for key, line in own.items()}
        group.points.append(Point.of(default.model_dump() | given))
    return _named(list(groups.values()))


def pop_point(config: Config) -> Point:
    """Take the member keys out of a job's config."""
    own = config["projection"]
    return Point.of({name: own.pop(name) for name in Point.model_fields if name in own})


def _values(override: Override) -> list[str]:
    """The override for each value that it sweeps."""
    if not override.is_sweep_override():
        return [str(override.input_line)]
    if not override.is_discrete_sweep():
        raise InputError(f"{override.input_line} is no grid. Search it with hydra/sweeper=optuna.")
    return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]


def _key(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def _named(groups: Sequence[Group]) -> dict[str, Group]:
    """After the overrides that tell them apart, as in `data=simulate1,seed=0`."""
    common = set.intersection(*(set(group.overrides) for group in groups))
    named: dict[str, Group] = {}
    for group in groups:
        own = sorted(override.lstrip("+") for override in group.overrides if override not in common)
        group.swept, full = dict(override.partition("=")[::2] for override in own), ",".join(own)
        name = re.sub(r"[^\w=,.+-]", "_", full)
        if name in named or len(name.encode()) > _LONGEST_NAME:
            name = f"{name[:50]}-{hashlib.sha256(full.encode()).hexdigest()[:8]}"
        named[name] = group
    return named
