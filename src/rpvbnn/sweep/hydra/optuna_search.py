"""`hydra/sweeper=optuna`: each setting proposed is a whole sweep, judged on validation rows."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from rpvbnn.errors import InputError
from rpvbnn.sweep.config import MEMBER_KEYS
from rpvbnn.sweep.folder.claim import locked
from rpvbnn.sweep.hydra.dispatch import Dispatcher
from rpvbnn.sweep.hydra.grid import find_groups
from rpvbnn.sweep.hydra.hooks import callbacks_in
from rpvbnn.sweep.hydra.search import plan
from rpvbnn.sweep.hydra.task import Task
from rpvbnn.sweep.runner import IncompleteError
from rpvbnn.sweep.study import SEED_KEYS, validation_loss
from rpvbnn.sweep.sweep import Sweep

log = logging.getLogger(__name__)

# Of the trials, this share is drawn at random before the sampler begins to exploit.
_RANDOM_SHARE = 1 / 3


def optimise(
    context: HydraContext, config: DictConfig, task: TaskFunction, arguments: Sequence[str]
) -> None:
    """The sampler is seeded, so a repeated command proposes the same trials, and resumes."""
    try:
        import optuna
    except ImportError:
        raise InputError(
            'hydra/sweeper=optuna needs an extra: run pip install ".[optuna]".'
        ) from None
    options, task = config.hydra.sweeper, task if isinstance(task, Task) else Task()
    if type(options.n_trials) is not int or options.n_trials < 1:
        raise InputError(
            f"hydra.sweeper.n_trials must be an integer from 1; got {options.n_trials!r}."
        )
    parsed = OverridesParser.create(context.config_loader).parse_overrides(list(arguments))
    latest = {override.key_or_group: override for override in parsed}
    grids = (*MEMBER_KEYS, *SEED_KEYS)
    space = {k: o for k, o in latest.items() if o.is_sweep_override() and k not in grids}
    fixed = [str(override.input_line) for key, override in latest.items() if key not in space]
    if not space:
        raise InputError("Optuna needs a key to search, as in 'trainer.lr=interval(0.01,0.3)'.")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    startup = max(1, round(options.n_trials * _RANDOM_SHARE))
    study = optuna.create_study(
        sampler=optuna.samplers.TPESampler(seed=options.seed, n_startup_trials=startup)
    )
    root = Path(str(config.hydra.sweep.dir))
    with locked(root.expanduser()):
        for number in range(options.n_trials):
            trial = study.ask()
            values = {key: _suggest(trial, override) for key, override in space.items()}
            chosen = [f"{space[key].get_key_element()}={value}" for key, value in values.items()]
            groups = {
                ",".join(filter(None, [f"trial={number}", name])): replace(
                    g, swept=values | g.swept
                )
                for name, g in find_groups(context.config_loader, config, [*fixed, *chosen]).items()
            }
            manifests = plan(config, groups, arguments, task.workspace)
            first = next(iter(groups.values()))
            if task.workspace.prepare(first.config)[0].validation is None:
                raise InputError(
                    "Optuna judges settings on validation rows. Add data.val_size=0.2."
                )
            dispatcher = Dispatcher(
                context.config_loader, callbacks_in(context), config, task, first.overrides
            )
            sweep = Sweep(root, manifests, dispatcher)
            with sweep.opened(joining=True):
                sweep.search()
                try:
                    sweep.average()
                except IncompleteError:
                    raise
                except InputError as error:  # such as a rate at which every member diverges
                    log.warning("Trial %d (%s) failed: %s", number, " ".join(chosen), error)
                    study.tell(trial, math.inf)
                    continue
            study.tell(trial, float(np.mean([*map(validation_loss, sweep.summaries.values())])))
        sweep.compare()
    if study.best_value == math.inf:
        raise InputError("Every trial failed.")


def _suggest(trial: Any, override: Override) -> str:
    key, sweep = override.key_or_group, override.value()
    if not isinstance(sweep, IntervalSweep):
        return trial.suggest_categorical(key, list(override.sweep_string_iterator()))
    if isinstance(sweep.start, int) and isinstance(sweep.end, int):
        return str(trial.suggest_int(key, sweep.start, sweep.end, log="log" in sweep.tags))
    return f"{trial.suggest_float(key, sweep.start, sweep.end, log='log' in sweep.tags):.4g}"
