"""Composes the Hydra config, and explains what is wrong with one."""

import difflib
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import hydra
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from rpvbnn.errors import InputError
from rpvbnn.methods import CONFIG_DIR
from rpvbnn.settings import flatten
from rpvbnn.sweep.config import PATH_KEYS, Config, absolute

CONFIG_NAME, HYDRA_VERSION = "config", "1.3"

_OPEN = ("trainer", "callbacks", "optimizer", "scheduler", "module")
_EXTRAS = {"joblib": "joblib", "submitit_slurm": "slurm", "submitit_local": "slurm", "ray": "ray"}


def compose_config(overrides: Sequence[str] = ()) -> Config:
    """The config of one job, outside a Hydra run, as plain values."""
    with composed(overrides) as config:
        return to_plain(config)


def to_plain(config: DictConfig) -> Config:
    """Resolved, without Hydra's own node, and with paths that hold in any working directory."""
    plain: Config = {}
    for key in map(str, config):
        if key != "hydra":
            node = config[key]
            nested = OmegaConf.is_config(node)
            plain[key] = OmegaConf.to_container(node, resolve=True) if nested else node
    for section in ("data", "logger", "projection"):
        if not isinstance(plain.get(section), dict):
            raise InputError(f"The config needs a choice of {section}; --help lists them.")
    for key, path in plain["data"].items():
        if f"data.{key}" in PATH_KEYS:
            plain["data"][key] = absolute(path)
    return plain


def copy_of(master: DictConfig, values: Config) -> DictConfig:
    """`values` with the `hydra` node of `master`, open to changes."""
    own = OmegaConf.to_container(master.hydra, resolve=False)
    config = OmegaConf.create({**values, "hydra": own})
    OmegaConf.copy_cache(master, config)  # which holds ${now:...}
    return config


@contextmanager
def current_loader() -> Iterator[ConfigLoader]:
    """That of the Hydra that is running, or else of a new one on our configs."""
    with ExitStack() as started:
        if not GlobalHydra.instance().is_initialized():
            started.enter_context(
                hydra.initialize_config_dir(str(CONFIG_DIR), version_base=HYDRA_VERSION)
            )
        yield GlobalHydra.instance().config_loader()


@contextmanager
def composed(overrides: Sequence[str]) -> Iterator[DictConfig]:
    """Keeps Hydra initialised inside the block, as its launchers need."""
    with explained(), hydra.initialize_config_dir(str(CONFIG_DIR), version_base=HYDRA_VERSION):
        yield hydra.compose(CONFIG_NAME, normalised(overrides), return_hydra_config=True)


def normalised(overrides: Sequence[str]) -> list[str]:
    """Accept `+` and null with an optional group, and give a launcher its preset."""
    result = []
    for override in overrides:
        key, _, value = override.partition("=")
        if key == "hydra/launcher" and value in _EXTRAS:
            result.append(f"cluster={value}")
        line = re.sub(r"^\++(experiment|callbacks|logger)=(?!{)", r"\1=", override)
        if line.startswith(("callbacks=", "logger=")):  # Hydra takes no null for a group
            line = re.sub(r"(?<=[=,])(null|false)(?=,|$)", "none", line, flags=re.IGNORECASE)
        result.append(line)
    return result


@contextmanager
def explained() -> Iterator[None]:
    """Turn Hydra's complaints about a config into an `InputError` of a line or two."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise InputError(_explain(error)) from error
    except ValueError as error:
        if not str(error).startswith("Config group override"):
            raise
        raise InputError(
            "A group takes one of its names as its value; --help lists them."
        ) from error


def _explain(error: Exception) -> str:
    if isinstance(error, MissingConfigException) and error.missing_cfg_file and error.options:
        group, _, name = error.missing_cfg_file.rpartition("/")
        if group == "hydra/launcher" and name in _EXTRAS:
            return (
                f'{group}={name} needs an extra: run pip install ".[{_EXTRAS[name]}]" in a clone.'
            )
        return f"There is no {group}={name}; choose from {', '.join(error.options)}."
    first = (str(error) or str(error.__cause__)).strip().partition("\n")[0]
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override!r}: {first}. Write key=value, and put a value with "
            "special characters in quotes within quotes, as in \"data.label='Age (years)'\"."
        )
    if "HydraConfig was not set" in first:
        return (
            "${hydra:...} has no value here, as one config serves many jobs. Leave the key unset: "
            "the files of callbacks and loggers go into the run's folder by themselves."
        )
    if unknown := re.match(r"Could not override '([^']+)'\.$", first):
        return _unknown_key(unknown[1])
    return first


def _unknown_key(key: str) -> str:
    known = flatten(compose_config())
    known |= dict.fromkeys(path.name for path in CONFIG_DIR.iterdir() if path.is_dir())
    for choice in ("data=file", "data=mnist", "data=simulate4", "logger=wandb"):
        group = choice.partition("=")[0]
        offered = flatten({group: compose_config([choice])[group]})
        if key in offered:
            return f"The key {key!r} does not go with this choice of {group}. Try {choice}."
        known |= offered
    closest = difflib.get_close_matches(key, known, n=1, cutoff=0.7)
    hint = f"did you mean {closest[0]!r}?" if closest else "--help lists them."
    if key.partition(".")[0] in _OPEN or key.endswith("._target_"):
        hint += f" To add a key of your own, write +{key}."
    return f"There is no key {key!r}; {hint}"
