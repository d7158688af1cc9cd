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
# WandbLogger's names for arguments of wandb.init, and the arguments that it keeps for itself.
_WANDB_SYNONYMS = {"version": "id", "save_dir": "dir"}
WANDB_LOGGERS_OWN = ("prefix", "log_model", "checkpoint_name", "add_file_policy")
_WANDB_RESERVED = ("settings", "reinit", "resume")


def chosen_loggers(config: Mapping[str, Any]) -> list[parts.Spec]:
    """A spec for each, whose `_target_` is a class."""
    rest = dict(config)
    listed = {name: rest.pop(name) for name in STOCK if name in rest}
    # Without W&B's file, keys such as `mode` beside a `_target_` are that logger's own.
    for_wandb = parts.TARGET not in rest or "wandb" in listed
    wandb = {key: rest.pop(key) for key in _WANDB_DEFAULTS if key in rest and for_wandb}
    # Each file of the group sets `name`, so a list of them is told by their sections.
    name = rest.pop("name") if rest.get("name") in (*STOCK, "none") else None
    if name is None and parts.TARGET not in rest and "name" in rest:
        raise InputError(
            f"logger must be {', '.join(STOCK)} or none; got {rest['name']!r}. "
            "Name a W&B run with +logger.wandb.name=NAME."
        )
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
    is_wandb = [issubclass(spec[parts.TARGET], WandbLogger) for spec in checked]
    idle = [key for key, value in wandb.items() if value != _WANDB_DEFAULTS[key]]
    if idle and "wandb" not in listed and not any(is_wandb):
        raise InputError(f"logger.{idle[0]} is a setting of W&B, which is not among the loggers.")
    return [s for s, w in zip(checked, is_wandb, strict=True) if not w or s["mode"] != "disabled"]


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
        return _checked_wandb(key, {**_WANDB_DEFAULTS, **wandb, **spec, parts.TARGET: kind})
    make = parts.factory(key, spec)
    offered = dict.fromkeys({"save_dir"} & parts.open_parameters(make))
    with parts.blaming(f"{key}: {kind.__name__} cannot be built"):
        inspect.signature(kind).bind(*make.args, **make.keywords, **offered)
    return spec | {parts.TARGET: kind}


def _checked_wandb(key: str, given: parts.Spec) -> parts.Spec:
    """In the words of `wandb.init`, which would otherwise refuse them once training has begun."""
    spec = {_WANDB_SYNONYMS.get(k, k): value for k, value in given.items() if value is not None}
    mode, offline = WANDB_MODES.get(str(spec.get("mode"))), spec.pop("offline", None)
    if mode is None:
        raise InputError(f"logger.mode must be offline, online or disabled; got {given['mode']!r}.")
    if offline is False and mode == "offline":
        raise InputError(f"{key}.offline=false is not enough to go online. Set logger.mode=online.")
    for name in spec.keys() - {parts.TARGET, *_WANDB_DEFAULTS, *WANDB_LOGGERS_OWN}:
        import wandb

        if name in _WANDB_RESERVED or name not in inspect.signature(wandb.init).parameters:
            why = "the sweep sets it" if name in _WANDB_RESERVED else "wandb.init does not take it"
            raise InputError(f"{key}.{name} cannot be given, as {why}.")
    tags = spec.get("tags", [])
    return spec | {
        "mode": "offline" if offline and mode == "online" else mode,
        "tags": list(map(str, tags if isinstance(tags, list) else [tags])),
    }
