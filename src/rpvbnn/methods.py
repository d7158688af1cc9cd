"""The methods, as changes to the default settings. conf/method/ repeats them for Hydra."""

from collections.abc import Mapping
from typing import Any

from rpvbnn.errors import InputError
from rpvbnn.settings import Settings

METHODS: dict[str, dict[str, Any]] = {
    "paper": {},
    "vbnn": {"projection": {"families": ("identity",)}, "trainer": {"lr": 0.01}},
    "guided": {
        "preprocess": {"clip": 4.0},
        "projection": {
            "families": (
                "principal",
                "variance",
                "supervised",
                "ridge",
                "sparse",
                "rotation",
                "principal_rotation",
            )
        },
        "model": {"depth": 2, "prior_std": 1.0, "fan_in_prior": True, "init_rho": -5.0},
        "trainer": {
            "max_epochs": 200,
            "max_steps": 1500,
            "batch_size": 256,
            "lr": 0.02,
            "kl_weight": 0.02,
        },
        "elbo": {"max_samples": 16},
        "weighting": {"name": "held_out"},
        "averaging": {"rule": "probabilities"},
    },
}


def method_settings(method: str, changes: Mapping[str, Any] | None = None) -> Settings:
    if not isinstance(method, str) or method not in METHODS:
        raise InputError(f"The method must be one of {', '.join(METHODS)}; got {method!r}.")
    return Settings().override(METHODS[method]).override(changes or {})
