"""The sweeper's work: check the whole sweep, claim its folder, and train stage 1."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hydra.types import HydraContext, TaskFunction
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from rpvbnn.settings import Point
from rpvbnn.sweep.config import to_settings
from rpvbnn.sweep.hydra.callback import AverageCallback
from rpvbnn.sweep.hydra.config import current_loader
from rpvbnn.sweep.hydra.grid import Group, find_groups
from rpvbnn.sweep.hydra.task import Task
from rpvbnn.sweep.process import uncollected
from rpvbnn.sweep.workspace import Workspace, check_group

if TYPE_CHECKING:
    from rpvbnn.ensemble.members import Member
    from rpvbnn.sweep.folder.manifest import Manifest
    from rpvbnn.sweep.sweep import Sweep
    from rpvbnn.training.problem import Problem


def search(
    context: HydraContext, config: DictConfig, task: TaskFunction, arguments: Sequence[str]
) -> None:
    task = task if isinstance(task, Task) else Task()
    groups = find_groups(context.config_loader, config, arguments)
    manifests = plan(config, groups, arguments, task.workspace)

    from rpvbnn.sweep.hydra.dispatch import Dispatcher
    from rpvbnn.sweep.hydra.hooks import callbacks_in
    from rpvbnn.sweep.sweep import Sweep

    callbacks, first = callbacks_in(context), next(iter(groups.values()))
    dispatcher = Dispatcher(context.config_loader, callbacks, config, task, first.overrides)
    sweep = Sweep(Path(str(config.hydra.sweep.dir)), manifests, dispatcher)
    with ExitStack() as closing:
        closing.enter_context(sweep.opened())
        sweep.search()
        for callback in [c for c in callbacks if isinstance(c, AverageCallback)][:1]:
            callback.take_over(sweep, closing.pop_all())


def plan(
    config: DictConfig, groups: Mapping[str, Group], arguments: Sequence[str], workspace: Workspace
) -> dict[str, "Manifest"]:
    """Every group's settings, data and parts are checked before anything is written."""
    for group in groups.values():
        to_settings(group.config)

    with uncollected():
        from rpvbnn.sweep import provenance
        from rpvbnn.sweep.folder.inherited import inherited_sweep
        from rpvbnn.sweep.folder.manifest import Manifest
        from rpvbnn.sweep.hydra.placement import runs_elsewhere
        from rpvbnn.sweep.tracking.choice import chosen_loggers
        from rpvbnn.training.checks import announce

    workspace.head_only = runs_elsewhere(config)
    root, manifests, notes = Path(str(config.hydra.sweep.dir)).expanduser(), {}, []
    for name, group in groups.items():
        chosen_loggers(group.config["logger"])
        if stored := inherited_sweep(root / name, arguments, group.config):
            data, problem = workspace.prepare(stored.config, stored.data_hash)
            notes += [_as_stored(root, stored, group), *check_group(data, problem, stored.members)]
            manifests[name] = replace(stored, own_overrides=group.overrides, swept=group.swept)
            continue
        data, problem = workspace.prepare(group.config)
        found = {member for point in group.points for member in members_of(problem, point)}
        members = sorted(found, key=lambda member: member.order)
        notes += check_group(data, problem, members)
        manifests[name] = Manifest(
            group.config,
            list(arguments),
            data.hash,
            data.train_hash,
            members,
            single=len(members) == 1 and group.points[0].dim is not None,
            own_overrides=group.overrides,
            swept=group.swept,
            code=provenance.code(group.config),
        )
    announce(notes)
    return manifests


def _as_stored(root: Path, stored: "Manifest", group: Group) -> str:
    changes = replace(stored, config=group.config).differences(stored)
    note = f"The first release began {root}, so it goes on with its stored settings"
    return f"{note}: {'; '.join(changes)}." if changes else f"{note}."


def members_of(problem: "Problem", point: Point) -> list["Member"]:
    from rpvbnn.training.plan import first_stage, members_at

    if point.dim is None:
        return first_stage(problem, point.replicate)
    return members_at(problem, point.dim, point.replicate)


def arguments_of(config: DictConfig) -> list[str]:
    """The overrides of a whole multirun, sweeps and all."""
    params = config.hydra.sweeper.params or {}
    task = config.hydra.overrides.task
    raw = OmegaConf.to_container(task, resolve=False)
    return [*(f"{key}={value}" for key, value in params.items()), *map(str, raw or ())]


def claim_for_stock_sweeper(config: DictConfig) -> None:
    """Our own launcher does this itself, when it is handed the jobs."""
    launcher, arguments = str(config.hydra.launcher["_target_"]), arguments_of(config)
    if launcher.endswith(".StackedLauncher"):
        return
    with current_loader() as loader:
        manifests = plan(config, find_groups(loader, config, arguments), arguments, Workspace())

    from rpvbnn.sweep.folder.claim import claim, locked
    from rpvbnn.sweep.hydra.placement import place_jobs

    root = Path(str(config.hydra.sweep.dir)).expanduser()
    with locked(root):
        claim(root, manifests)
    place_jobs(config)


@contextmanager
def sweep_on(
    root: Path, groups: Mapping[str, "Manifest"], config: DictConfig, allow_missing: bool = False
) -> Iterator["Sweep"]:
    """A sweep that no sweeper has begun. `config` gives only its launcher and callbacks."""
    from rpvbnn.sweep.hydra.dispatch import Dispatcher
    from rpvbnn.sweep.sweep import Sweep

    with current_loader() as loader:
        callbacks = [instantiate(spec) for spec in (config.hydra.callbacks or {}).values()]
        dispatcher = Dispatcher(loader, callbacks, config, Task(), [])
        yield Sweep(root, groups, dispatcher, allow_missing=allow_missing)


@contextmanager
def reopened(root: Path, config: DictConfig, began: float | None) -> Iterator["Sweep"]:
    from rpvbnn.sweep.folder.manifest import read_groups

    with sweep_on(root, read_groups(root.expanduser()), config) as sweep, sweep.opened(new=False):
        sweep.began = began or sweep.began
        yield sweep
