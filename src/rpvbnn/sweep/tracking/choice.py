"""Which loggers the `logger` config asks for, checked before anything is trained."""

import inspect
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from pytorch_lightning.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger

from rpvbnn import parts
from rpvbnn.errors import InputError

STOCK = {"wandb": WandbLogger, "csv": CSVLogger, "tensorboard": TensorBoardLogger}
# W&B's older names for its modes still work in WANDB_MODE.
WANDB_MODES = {
    "offline": "offline",
    "online": "online",
    "disabled": "disabled",
    "dryrun": "offline",
    "run": "online",
}
_WANDB_DEFAULTS: dict[str, Any] = {
    "mode": "offline",
    "project": "rpvbnn",
    "entity": None,
    "tags": [],
    "notes": None,
}


def chosen_loggers(config: Mapping[str, Any]) -> list[parts.Spec]:
    """A spec for each, whose `_target_` is a class."""
    rest = dict(config)
    listed = {name: rest.pop(name) for name in STOCK if name in rest}
    wandb = {key: rest.pop(key) for key in _WANDB_DEFAULTS if key in rest}
    # Each file of the group sets `name`, so a list of them is told by their sections.
    name = rest.pop("name") if rest.get("name") in (*STOCK, "none") else None
    if name is None and parts.TARGET not in rest and "name" in rest:
        raise InputError(f"logger must be {', '.join(STOCK)} or none; got {rest['name']!r}.")
    names = list(listed) if len(listed) > 1 else [name] if name in STOCK else []
    own = (
        {}
        if parts.TARGET in rest
        else {f"logger.{key}": rest.pop(key) for key in list(rest) if _is_spec(rest[key])}
    )
    if parts.TARGET in rest:
        takes = parts.open_parameters(parts.locate("logger", rest[parts.TARGET]))
        changed = {key: value for key, value in wandb.items() if value != _WANDB_DEFAULTS[key]}
        own["logger"] = {key: changed.pop(key) for key in changed.keys() & takes} | rest
        if names == ["wandb"] and not changed and not listed.get("wandb"):
            names = []  # it is only there by default
    elif rest:
        raise InputError(
            f"There is no key 'logger.{next(iter(rest))}'. "
            "Pass a logger's own arguments as in +logger.csv.NAME=VALUE."
        )
    specs = {
        f"logger.{name}": {parts.TARGET: STOCK[name], **(listed.get(name) or {})} for name in names
    }
    checked = [_checked(key, spec, wandb) for key, spec in (specs | own).items()]
    if (
        own.get("logger")
        and issubclass(checked[-1][parts.TARGET], WandbLogger)
        and "wandb" in names
    ):
        del checked[names.index("wandb")]
    return [spec for spec in checked if spec.get("mode") != "disabled"]


def _is_spec(value: Any) -> bool:
    return isinstance(value, Mapping) and parts.TARGET in value


def _checked(key: str, spec: parts.Spec, wandb: Mapping[str, Any]) -> parts.Spec:
    kind = parts.locate(key, spec[parts.TARGET])
    if not (isinstance(kind, type) and issubclass(kind, Logger)):
        raise InputError(f"{key}: {parts.name_of(kind)} is not a logger of pytorch_lightning.")
    if issubclass(kind, TensorBoardLogger) and not (
        find_spec("tensorboard") or find_spec("tensorboardX")
    ):
        raise InputError('logger=tensorboard needs an extra: run pip install ".[tensorboard]".')
    if issubclass(kind, WandbLogger):
        spec = {**_WANDB_DEFAULTS, **wandb, **spec}
        if spec["mode"] not in WANDB_MODES:
            raise InputError(
                f"logger.mode must be offline, online or disabled; got {spec['mode']!r}."
            )
        return spec | {parts.TARGET: kind, "mode": WANDB_MODES[spec["mode"]]}
    make = parts.factory(key, spec)
    offered = dict.fromkeys({"save_dir"} & parts.open_parameters(make))
    with parts.blaming(f"{key}: {kind.__name__} cannot be built"):
        inspect.signature(make).bind(**offered)
    return spec | {parts.TARGET: kind}
