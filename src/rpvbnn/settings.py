"""Every setting of a fit, checked on construction. The defaults are those of `method=paper`."""

import dataclasses
import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

from rpvbnn.errors import InputError

ACTIVATIONS = ("sigmoid", "tanh", "relu", "silu")


@dataclass(frozen=True, kw_only=True)
class _Section:
    key: ClassVar[str]

    def _require(self, name: str, holds: bool, requirement: str) -> None:
        if not holds:
            value = getattr(self, name)
            raise InputError(f"{self.key}{name} must be {requirement}; got {value!r}.")

    def _choice(self, name: str, *choices: object) -> None:
        listed = ", ".join(map(str, choices))
        self._require(name, getattr(self, name) in choices, f"one of {listed}")

    def _integer(self, name: str, least: int, *, optional: bool = False) -> None:
        value = getattr(self, name)
        if value is None and optional:
            return
        whole = isinstance(value, Integral) and not isinstance(value, bool)
        self._require(name, whole and value >= least, f"an integer of at least {least}")
        object.__setattr__(self, name, int(value))

    def _number(self, name: str, low: float, high: float = math.inf, *, open: bool = False) -> None:
        value = getattr(self, name)
        real = isinstance(value, Real) and math.isfinite(value)
        inside = real and (low < value < high if open else low <= value <= high)
        right = ")" if open or high == math.inf else "]"
        self._require(name, inside, f"a number in {'(' if open else '['}{low}, {high}{right}")
        object.__setattr__(self, name, float(value))


@dataclass(frozen=True, kw_only=True)
class PreprocessSettings(_Section):
    key = "preprocess."
    scaling: str = "standard"
    clip: float | None = None
    screen: int | None = None

    def __post_init__(self) -> None:
        self._choice("scaling", "standard", "center")
        if self.clip is not None:
            self._number("clip", 0, open=True)
        self._integer("screen", 1, optional=True)


@dataclass(frozen=True, kw_only=True)
class ProjectionSettings(_Section):
    key = "projection."
    families: tuple[str, ...] = ("ternary",)
    a: float = 0.3

    def __post_init__(self) -> None:
        listed = isinstance(self.families, list | tuple) and len(self.families) > 0
        self._require("families", listed, "a list of projection families")
        object.__setattr__(self, "families", tuple(dict.fromkeys(self.families)))
        self._number("a", 0, 1, open=True)


@dataclass(frozen=True, kw_only=True)
class ModelSettings(_Section):
    key = "model."
    hidden: int = 32
    depth: int = 1
    activation: str = "silu"
    prior_std: float = 1.3
    fan_in_prior: bool = False
    init_rho: float = -6.0

    def __post_init__(self) -> None:
        self._integer("hidden", 1)
        self._integer("depth", 0)
        self._choice("activation", *ACTIVATIONS)
        self._number("prior_std", 0, open=True)
        self._choice("fan_in_prior", True, False)
        self._number("init_rho", -20, 20)


@dataclass(frozen=True, kw_only=True)
class TrainerSettings(_Section):
    key = "trainer."
    max_epochs: int = 1000
    max_steps: int | None = None
    batch_size: int | None = None
    lr: float = 0.1
    final_lr_ratio: float = 0.05
    mc_samples: int = 1
    kl_weight: float = 1.0
    kl_warmup: float = 0.0
    accelerator: str = "auto"
    engine: str = "auto"
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        self._integer("max_epochs", 1)
        self._integer("max_steps", 1, optional=True)
        self._integer("batch_size", 1, optional=True)
        self._number("lr", 0, open=True)
        self._number("final_lr_ratio", 0, 1)
        self._integer("mc_samples", 1)
        self._number("kl_weight", 0)
        self._number("kl_warmup", 0, 1)
        self._choice("accelerator", "auto", "cpu", "gpu", "cuda")
        self._choice("engine", "auto", "autograd")
        if self.memory_gb is not None:
            self._number("memory_gb", 0, open=True)


@dataclass(frozen=True, kw_only=True)
class ElboSettings(_Section):
    key = "elbo."
    tolerance: float = 0.25
    max_samples: int = 512

    def __post_init__(self) -> None:
        self._number("tolerance", 0)
        self._integer("max_samples", 2)


@dataclass(frozen=True, kw_only=True)
class WeightingSettings(_Section):
    key = "weighting."
    name: str = "elbo"
    folds: int = 5

    def __post_init__(self) -> None:
        self._choice("name", "elbo", "equal", "held_out")
        self._integer("folds", 2)


@dataclass(frozen=True, kw_only=True)
class AveragingSettings(_Section):
    key = "averaging."
    refit: bool = True
    rule: str = "logits"
    radius: float | None = None
    min_dim: int = 1
    max_dim: int | None = None
    search_members: int | None = None
    refit_members: int | None = None

    def __post_init__(self) -> None:
        self._choice("refit", True, False)
        self._choice("rule", "logits", "probabilities")
        if self.radius is not None:
            self._number("radius", 0)
        self._integer("min_dim", 1)
        self._integer("max_dim", self.min_dim, optional=True)
        self._integer("search_members", 1, optional=True)
        self._integer("refit_members", 1, optional=True)


@dataclass(frozen=True, kw_only=True)
class Settings(_Section):
    """The sections carry the names of the Hydra config's groups; docs/configuration.md has both."""

    key = ""
    seed: int = 0
    preprocess: PreprocessSettings = PreprocessSettings()
    projection: ProjectionSettings = ProjectionSettings()
    model: ModelSettings = ModelSettings()
    trainer: TrainerSettings = TrainerSettings()
    elbo: ElboSettings = ElboSettings()
    weighting: WeightingSettings = WeightingSettings()
    averaging: AveragingSettings = AveragingSettings()

    def __post_init__(self) -> None:
        self._integer("seed", 0)

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def override(self, changes: Mapping[str, Any]) -> Self:
        """A copy with `changes`, whose keys are nested (as in `to_dict`) or dotted."""
        flat, known = flatten(changes), flatten(self.to_dict())
        for key in flat.keys() - known.keys():
            closest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
            raise InputError(f"There is no setting {key!r}; did you mean {closest!r}?")
        fields: dict[str, Any] = {"seed": flat.pop("seed", self.seed)}
        for section in {key.partition(".")[0] for key in flat}:
            prefix = f"{section}."
            values = {k.removeprefix(prefix): v for k, v in flat.items() if k.startswith(prefix)}
            fields[section] = dataclasses.replace(getattr(self, section), **values)
        return dataclasses.replace(self, **fields)


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
