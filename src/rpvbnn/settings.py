"""Every setting of a fit, with its type, default and range. The defaults are `method=paper`'s.

Hydra's config, `--set` and the estimator's `settings` all take their keys from here.
"""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, get_args

import pydantic
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, Strict

from rpvbnn.errors import InputError
from rpvbnn.parts import TARGET, Spec, with_names

Activation = Literal["sigmoid", "tanh", "relu", "silu", "even_silu"]
ACTIVATIONS: tuple[str, ...] = get_args(Activation)
ViewName = Literal["raw", "log", "rank", "sample_rank", "slope", "gaps"]

_Flag = Annotated[bool, Strict(False)]
_Share = Annotated[float, Field(ge=0, le=1)]
_LIST = Field(strict=False, min_length=1)
# Left out of the config until it is given, so that Hydra adds it with `+`.
_Part = Annotated[Spec, Field(exclude_if=lambda spec: not spec)]
_DISTINCT = pydantic.AfterValidator(lambda names: tuple(dict.fromkeys(names)))


class _Section(pydantic.BaseModel):
    model_config = {"frozen": True, "strict": True, "extra": "forbid", "allow_inf_nan": False}


class _OpenSection(_Section):
    """A section that also accepts keys which it does not declare."""

    model_config = {"extra": "allow"}

    @property
    def extras(self) -> Spec:
        """The undeclared keys: a `_target_` and its arguments, or arguments for the Trainer."""
        return dict(self.model_extra or {})


class PreprocessSettings(_Section):
    scaling: Literal["standard", "center"] = "standard"
    clip: PositiveFloat | None = None
    screen: PositiveInt | None = None
    views: Annotated[tuple[ViewName, ...], _LIST, _DISTINCT] = ("raw",)
    wild: PositiveFloat | None = None
    limits: _Flag = True
    outcome_view: Literal["raw", "log", "auto"] = "raw"
    panel: PositiveInt | Literal["auto"] | None = None
    panel_adjusted: _Flag = True
    covariates: Annotated[tuple[str | NonNegativeInt, ...], Strict(False)] = ()


class ProjectionSettings(_OpenSection):
    families: Annotated[tuple[str, ...], _LIST, _DISTINCT] = ("ternary",)
    a: Annotated[float, Field(gt=0, lt=1)] = 0.3


class ModelSettings(_OpenSection):
    hidden: PositiveInt = 32
    depth: NonNegativeInt = 1
    activation: Activation = "silu"
    prior_std: PositiveFloat = 1.3
    fan_in_prior: _Flag = False
    learn_scale: _Flag = False
    linear_path: _Flag = False
    init_rho: Annotated[float, Field(ge=-20, le=20)] = -6.0
    prior: _Part = {}


class TrainerSettings(_OpenSection):
    max_epochs: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    round_epochs: PositiveInt = 1000
    round_steps: PositiveInt | None = None
    max_rounds: PositiveInt = 4
    batch_size: PositiveInt | None = None
    lr: PositiveFloat = 0.1
    final_lr_ratio: _Share = 0.05
    mc_samples: PositiveInt = 1
    kl_weight: NonNegativeFloat = 1.0
    kl_warmup: _Share = 0.0
    accelerator: Literal["auto", "cpu", "gpu", "cuda"] = "auto"
    engine: Literal["auto", "autograd"] = "auto"
    memory_gb: PositiveFloat | None = None

    @property
    def is_fixed(self) -> bool:
        """Whether the length of training is given, and not left to each member's convergence."""
        return self.max_epochs is not None or self.max_steps is not None


class ElboSettings(_Section):
    tolerance: NonNegativeFloat = 0.25
    max_samples: Annotated[int, Field(ge=2)] = 512
    tie_factor: PositiveInt = 8


class WeightingSettings(_OpenSection):
    name: Literal["elbo", "equal", "held_out", "stacking"] = "elbo"
    temperature: PositiveFloat = 1.0
    stack_on: Literal["validation", "folds"] = "validation"
    folds: Annotated[int, Field(ge=2)] = 5
    spare_rows: _Share = 0.5
    cohort_correlation: _Share = 0.05
    isolate: Literal["wide"] | _Flag = True
    groups_once: _Flag = False
    signal_odds: Annotated[float, Field(ge=1)] | None = None
    prior: _Part = {}

    @property
    def holds_out(self) -> bool:
        """Whether the weights need members that were each trained without one fold of the rows."""
        return self.name == "held_out" or (self.name, self.stack_on) == ("stacking", "folds")

    @property
    def stacks_on_validation(self) -> bool:
        return self.name == "stacking" and not self.holds_out


class AveragingSettings(_Section):
    refit: _Flag = True
    rule: Literal["logits", "probabilities"] = "logits"
    radius: NonNegativeFloat | None = None
    lower_radius: NonNegativeFloat | None = None
    upper_radius: NonNegativeFloat | None = None
    neighborhood: Annotated[tuple[PositiveInt, PositiveInt], Strict(False)] | None = None
    min_dim: PositiveInt = 1
    max_dim: PositiveInt | None = None
    search_members: PositiveInt | None = None
    refit_members: PositiveInt | None = None
    refit_hidden: PositiveInt | None = None
    grid: Literal["even", "geometric"] = "even"
    best_dim: Literal["peak", "knee"] = "peak"
    refit_at: Literal["best", "largest"] = "best"
    refit_kinds: PositiveInt | None = None

    @pydantic.model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.max_dim is not None and self.max_dim < self.min_dim:
            raise ValueError(
                f"max_dim must be at least min_dim, {self.min_dim}; got {self.max_dim}"
            )
        if self.neighborhood and self.neighborhood[0] > self.neighborhood[1]:
            raise ValueError(f"neighborhood must be [low, high]; got {list(self.neighborhood)}")
        radii = (self.radius, self.lower_radius, self.upper_radius)
        if self.neighborhood and radii != (None, None, None):
            raise ValueError("neighborhood leaves nothing for a radius to set; give only one")
        return self


class Point(_Section):
    """The two keys of `projection` that say which member a Hydra job trains."""

    dim: PositiveInt | None = None
    replicate: NonNegativeInt = 0

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            raise InputError(f"projection.{_explain(error.errors()[0])}") from None


class Settings(_Section):
    """All settings, in the sections of the Hydra config. docs/configuration.md explains them."""

    seed: NonNegativeInt = 0
    preprocess: PreprocessSettings = PreprocessSettings()
    projection: ProjectionSettings = ProjectionSettings()
    model: ModelSettings = ModelSettings()
    trainer: TrainerSettings = TrainerSettings()
    elbo: ElboSettings = ElboSettings()
    weighting: WeightingSettings = WeightingSettings()
    averaging: AveragingSettings = AveragingSettings()
    method: _Part = {}
    module: _Part = {}
    optimizer: _Part = {}
    scheduler: _Part = {}
    callbacks: _Part = {}

    @property
    def averaging_rule(self) -> str:
        """What is averaged. Stacking finds the weights of a mixture, and so of probabilities."""
        return "probabilities" if self.weighting.name == "stacking" else self.averaging.rule

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as plain values, with any class replaced by its dotted name."""
        return with_names(self.model_dump())

    def override(self, changes: Mapping[str, Any]) -> Self:
        """Return a checked copy with `changes`, whose keys are nested or dotted."""
        try:
            settings = self.model_validate(merged(self.model_dump(), changes))
        except pydantic.ValidationError as error:
            raise InputError(_explain(error.errors()[0])) from None
        for name in ("projection", "model", "weighting"):
            if (extras := getattr(settings, name).extras) and TARGET not in extras:
                raise InputError(no_such_setting(f"{name}.{next(iter(extras))}"))
        return settings

    def model_in(self, stage: int, linear: bool = False) -> ModelSettings:
        """Return a member's network settings, which depend on its stage and on being linear."""
        hidden = self.averaging.refit_hidden
        changes = {"hidden": hidden} if stage > 1 and hidden else {}
        return self.model.model_copy(update=changes | ({"depth": 0} if linear else {}))


def flatten(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Convert nested mappings to one mapping with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def merged(nested: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `nested` with `changes`, whose keys are nested or dotted."""
    result = dict(nested)
    for key, value in changes.items():
        name, _, rest = str(key).partition(".")
        if rest or isinstance(value, Mapping):
            old = result.get(name)
            result[name] = merged(
                old if isinstance(old, Mapping) else {}, {rest: value} if rest else value
            )
        else:  # a grid search may pass NumPy scalars
            result[name] = value.item() if getattr(value, "shape", None) == () else value
    return result


def no_such_setting(key: str, *others: str) -> str:
    known = [*flatten(Settings().to_dict()), *others]
    closest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
    return f"There is no setting {key!r}; did you mean {closest!r}?"


def _explain(error: Mapping[str, Any]) -> str:
    """Turn one of pydantic's errors into a sentence for the user."""
    key = ".".join(part for part in error["loc"] if isinstance(part, str))
    given = error["input"]
    if error["type"] == "extra_forbidden":
        return no_such_setting(next(iter(flatten({key: given})), key))
    if error["type"] == "value_error":
        return f"{key}.{error['ctx']['error']}."
    if error["type"] == "dict_type":
        return f"{key} takes a class and its arguments, as in {key}.{TARGET}=NAME; got {given!r}."
    if error["type"] == "model_type":
        return f"{key} is a section of settings; name one of its keys."
    requirement = error["msg"].partition("should ")[2].replace("tuple", "list") or "be complete"
    return f"{key} must {requirement}; got {given!r}."
