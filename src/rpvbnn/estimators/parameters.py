"""Between an estimator's parameters and the settings of a fit."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from rpvbnn.errors import InputError
from rpvbnn.methods import METHODS, method_settings
from rpvbnn.parts import with_names
from rpvbnn.settings import Settings, flatten

# The settings that have a parameter of their own.
_PARAMETERS = {
    "model.hidden": "hidden",
    "trainer.max_epochs": "max_epochs",
    "averaging.max_dim": "max_dim",
    "trainer.accelerator": "accelerator",
    "preprocess.panel": "panel_size",
    "preprocess.covariates": "covariates",
    "seed": "random_state",
}


def settings_of(parameters: Mapping[str, Any]) -> Settings:
    if not isinstance(given := parameters["settings"], Mapping | None):
        raise InputError(f"settings must be a dict of dotted keys; got {given!r}.")
    changes, state = flatten(given or {}), parameters["random_state"]
    for key, name in _PARAMETERS.items():
        if key in changes:
            raise InputError(f"Set {key} with the parameter {name}, not in settings.")
        if parameters[name] is not None:
            changes[key] = parameters[name]
    if parameters["covariates"] is not None:
        changes["preprocess.covariates"] = np.atleast_1d(parameters["covariates"]).tolist()
    if state is None:  # fresh entropy, where scikit-learn would use global state
        changes["seed"] = np.random.default_rng().integers(2**31)
    elif isinstance(state, np.random.RandomState):
        changes["seed"] = state.randint(2**31 - 1)
    return method_settings(parameters["method"], changes)


def parameters_of(settings: Settings, method: object) -> dict[str, Any]:
    """The fewest that give `settings`."""
    wanted = flatten(settings.to_dict())

    def changes_from(method: str) -> dict[str, Any]:
        own = flatten(method_settings(method).to_dict())
        return {key: value for key, value in wanted.items() if value != own.get(key)}

    if not isinstance(method, str) or method not in METHODS:
        method = min(METHODS, key=lambda name: len(changes_from(name)))
    changes = changes_from(method) | {"seed": settings.seed}
    named = {name: changes.pop(key) for key, name in _PARAMETERS.items() if key in changes}
    return {"method": method, "settings": changes or None, **named}


def to_json(parameters: Mapping[str, Any], seed: int) -> dict[str, Any]:
    plain = dict(parameters)
    if isinstance(plain["random_state"], np.random.RandomState):
        plain["random_state"] = seed
    if isinstance(plain.get("class_weight"), Mapping):  # JSON's keys can only be text
        plain["class_weight"] = list(plain["class_weight"].items())
    return json.loads(json.dumps(with_names(plain), default=_from_numpy))


def _from_numpy(value: object) -> object:
    if not hasattr(value, "tolist"):
        raise InputError(f"The parameter value {value!r} cannot be saved; use plain Python types.")
    return value.tolist()
