"""Find the loggers that the `logger` config asks for, and check them before any training.

Lightning takes seconds to import, so it is imported only for a logger that needs it.
"""

import inspect
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from rpvbnn import parts
from rpvbnn.errors import InputError


class PlainWandbLogger:
    """Logs to a W&B run, as Lightning's `WandbLogger` does if it has no arguments of its own."""

    def __init__(self, experiment: Any) -> None:
        self.log_metrics = experiment.log


_LIGHTNINGS = "pytorch_lightning.loggers."
_STOCK = {
    "wandb": PlainWandbLogger,
    "csv": f"{_LIGHTNINGS}CSVLogger",
    "tensorboard": f"{_LIGHTNINGS}TensorBoardLogger",
}
_TENSORBOARD_PACKAGES = ("tensorboard", "tensorboardX")
# W&B's older names for its modes still work in WANDB_MODE.
_WANDB_MODE_SYNONYMS = {"dryrun": "offline", "run": "online"}
_WANDB_DEFAULTS: dict[str, Any] = {
    "mode": "offline",
    "project": "rpvbnn",
    "entity": None,
    "tags": [],
    "notes": None,
    "member_series": False,
}
# WandbLogger's names for arguments of wandb.init, and the arguments that it keeps for itself.
_WANDB_SYNONYMS = {"version": "id", "save_dir": "dir"}
WANDB_LOGGERS_OWN = ("prefix", "log_model", "checkpoint_name", "add_file_policy")
_WANDB_RESERVED = ("settings", "reinit", "resume")


def chosen_loggers(config: Mapping[str, Any]) -> list[parts.Spec]:
    """Return a spec for each logger, whose `_target_` is a class."""
    rest = dict(config)
    sections = {name: rest.pop(name) or {} for name in _STOCK if name in rest}
    # Without W&B's config file, keys such as `mode` beside a `_target_` are that logger's own.
    for_wandb = parts.TARGET not in rest or "wandb" in sections
    wandb = {key: rest.pop(key) for key in _WANDB_DEFAULTS if key in rest and for_wandb}
    changed = {key: value for key, value in wandb.items() if value != _WANDB_DEFAULTS[key]}
    name = rest.pop("name") if rest.get("name") in (*_STOCK, "none") else None
    # Each logger's config file sets `name`, so only their sections tell a list of several.
    names = list(sections) if len(sections) > 1 else [name] if name in _STOCK else []
    specs = {f"logger.{n}": {parts.TARGET: _STOCK[n], **sections.get(n, {})} for n in names}
    if parts.TARGET in rest:
        kind = parts.locate("logger", rest[parts.TARGET])
        taken = {key: changed[key] for key in changed.keys() & parts.open_parameters(kind)}
        only_by_default = names == ["wandb"] and taken == changed and not sections.get("wandb")
        if only_by_default or is_wandb(kind):
            specs.pop("logger.wandb", None)
        specs["logger"] = taken | rest
    else:
        specs |= {f"logger.{key}": _named_logger(key, value) for key, value in rest.items()}
    checked = [_checked(key, spec, wandb) for key, spec in specs.items()]
    on_wandb = [spec for spec in checked if is_wandb(spec[parts.TARGET])]
    if changed and "wandb" not in sections and not on_wandb:
        key = next(iter(changed))
        raise InputError(f"logger.{key} is a setting of W&B, which is not among the loggers.")
    return [spec for spec in checked if spec not in on_wandb or spec["mode"] != "disabled"]


def is_wandb(kind: Any) -> bool:
    return kind is PlainWandbLogger or is_logger(kind, "WandbLogger")


def is_logger(kind: Any, name: str) -> bool:
    """Say whether `kind` is the logger of Lightning's that has this name, or a subclass of it."""
    return isinstance(kind, type) and issubclass(kind, _lightnings(name))


def _lightnings(name: str) -> Any:
    return parts.locate("logger", _LIGHTNINGS + name)


def _named_logger(key: str, value: Any) -> parts.Spec:
    """Accept `+logger.NAME._target_=CLASS`, and refuse any other key."""
    if isinstance(value, Mapping) and parts.TARGET in value:
        return dict(value)
    if key == "name":
        raise InputError(
            f"logger must be {', '.join(_STOCK)} or none; got {value!r}. "
            "Name a W&B run with +logger.wandb.name=NAME."
        )
    raise InputError(
        f"There is no key 'logger.{key}'. "
        "Pass a logger's own arguments as in +logger.csv.NAME=VALUE."
    )


def _checked(key: str, spec: parts.Spec, wandb: Mapping[str, Any]) -> parts.Spec:
    kind = parts.locate(key, spec[parts.TARGET])
    if kind is PlainWandbLogger and spec.keys() & WANDB_LOGGERS_OWN:
        kind = _lightnings("WandbLogger")
    if is_wandb(kind):
        return _checked_wandb(key, {**_WANDB_DEFAULTS, **wandb, **spec, parts.TARGET: kind})
    if not is_logger(kind, "Logger"):
        raise InputError(f"{key}: {parts.name_of(kind)} is not a logger of pytorch_lightning.")
    if is_logger(kind, "TensorBoardLogger") and not any(map(find_spec, _TENSORBOARD_PACKAGES)):
        raise InputError('logger=tensorboard needs an extra: run pip install ".[tensorboard]".')
    make = parts.factory(key, spec)
    offered = dict.fromkeys({"save_dir"} & parts.open_parameters(make))
    with parts.blaming(f"{key}: {kind.__name__} cannot be built"):
        inspect.signature(kind).bind(*make.args, **make.keywords, **offered)
    return spec | {parts.TARGET: kind}


def _checked_wandb(key: str, given: parts.Spec) -> parts.Spec:
    """Rename the arguments to those of `wandb.init`, and refuse now what it would refuse later."""
    spec = {_WANDB_SYNONYMS.get(k, k): value for k, value in given.items() if value is not None}
    mode = _WANDB_MODE_SYNONYMS.get(str(spec.get("mode")), spec.get("mode"))
    offline = spec.pop("offline", None)
    if mode not in ("offline", "online", "disabled"):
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
