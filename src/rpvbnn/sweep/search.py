"""The sweeper's work: check the whole sweep, claim its folder, and train stage 1."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.types import HydraContext
from omegaconf import DictConfig

from rpvbnn.sweep import session
from rpvbnn.sweep.config import to_settings
from rpvbnn.sweep.groups import Group, find_groups
from rpvbnn.sweep.preparation import prepare
from rpvbnn.sweep.tracking import check_logger

if TYPE_CHECKING:
    from rpvbnn.sweep.manifest import Manifest


def search(context: HydraContext, config: DictConfig, arguments: Sequence[str]) -> None:
    groups = find_groups(context.config_loader, config, arguments)
    for group in groups.values():
        to_settings(group.config)
        check_logger(group.config["logger"])
    manifests = {name: _plan(group, arguments) for name, group in groups.items()}

    from rpvbnn.sweep.dispatch import Dispatcher
    from rpvbnn.sweep.sweep import Sweep

    dispatcher = Dispatcher(context, config, next(iter(groups.values())).overrides)
    sweep = Sweep(Path(str(config.hydra.sweep.dir)), manifests, dispatcher)
    session.begin(sweep).search()


def _plan(group: Group, arguments: Sequence[str]) -> "Manifest":
    data, problem = prepare(group.config)

    from rpvbnn.sweep.manifest import Manifest
    from rpvbnn.training.plan import first_stage, members_at

    members = []
    for dim, replicate in group.points:
        if dim is None:
            members += first_stage(problem, replicate)
        else:
            members += members_at(problem, dim, replicate)
    members = sorted(set(members), key=lambda member: member.order)
    lone = len(members) == 1 and group.points[0][0] is not None
    return Manifest(group.config, list(arguments), data.hash, data.train_hash, members, lone)
