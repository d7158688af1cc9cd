"""Sentences for a paper's Methods on a model's members, from the fit's table of them."""

import numpy as np
import pandas as pd

from rpvbnn.display.page import counted, listed
from rpvbnn.methods.report import format_span
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.parts import TARGET
from rpvbnn.projections.families import is_linear
from rpvbnn.projections.random import LAWS

PAPER = "Liu, Bhattacharya and Maiti (2022; doi:10.1109/TNNLS.2022.3172276)"
_SUPERVISED = "principal components of features weighted by their association with the outcome"
_SKETCH = "random mixtures of the training samples"
_PILOT = "directions learnt by a pilot network"
FAMILY_TITLES = {
    "ternary": "random ternary matrices",
    "gaussian": "random Gaussian matrices",
    "very_sparse": "very sparse random matrices",
    "first_columns": "the table's first columns",
    "identity": "the features themselves",
    "principal": "principal components",
    "variance": "principal components",
    "linear": "principal components",
    "supervised": _SUPERVISED,
    "ridge": _SUPERVISED,
    "linear_supervised": _SUPERVISED,
    "linear_shrunk": _SUPERVISED,
    "sparse": "single features chosen by a pilot network",
    "rotation": _PILOT,
    "principal_rotation": _PILOT,
    "lasso": "single features chosen by least-angle regression",
    "sketch": _SKETCH,
    "sketch_deviation": _SKETCH,
    "sketch_variance": _SKETCH,
}
_ACTIVATIONS = {"relu": "ReLU", "silu": "SiLU", "even_silu": "symmetric SiLU"}
_PARTS = {
    "model": "network",
    "module": "training module",
    "optimizer": "optimiser",
    "scheduler": "learning-rate schedule",
    "projection": "projection",
    "weighting": "rule for the weights",
}


def networks(model: Ensemble) -> list[str]:
    """Describe the members that were tried: their kind, inputs, layers and training."""
    settings, members = model.settings, model.findings.members
    kind = "neural network"
    if settings.trainer.kl_weight:
        kind = f"variational Bayesian {kind}"
    kind = f"an average of {kind}s" if len(model.components) != 1 else f"a {kind}"
    families = members["family"].unique()
    inputs = "The inputs were all features, without projection."
    if set(families) != {"identity"}:
        titles = (FAMILY_TITLES.get(name, "projections of the user's own") for name in families)
        inputs = (
            f"Each network took one projection of the features, with {_dims(members)} dimensions. "
            f"The projections that were tried used {'; '.join(dict.fromkeys(titles))}."
        )
    covariates = "The covariates entered each network directly." * bool(model.inputs.covariates)
    role = "The model" if model.components else "A rival to the final model"
    sentences = [f"{role} was {kind} with {model.outcome.likelihood_name}.", inputs, covariates]
    return [*sentences, _layers(model), _training(model), _own_parts(model)]


def any_method(model: Ensemble) -> list[str]:
    """Describe the fit of the method that the settings name, without running its code."""
    name = model.settings.to_dict().get("method", {}).get(TARGET, "a method of the user's own")
    weights = (
        f"The networks were chosen and weighted by {name}. Of {len(model.findings.members):,}, "
        f"it kept {len(model.components):,}, and weighted them {model.findings.weighted_by}."
    )
    return [*networks(model), weights, averaging(model)]


def by_folds(model: Ensemble, sharpening: float | None) -> list[str]:
    """Describe a choice among candidates by cross-validation, and their refit."""
    members = model.findings.members
    candidates = members[members["stage"] == 1].groupby(["view", "family", "dim"])
    tried = candidates["fold"].nunique()
    dropped = int((candidates["held_out_loss"].count() == 0).sum())
    kept = f"The model keeps {counted(len(model.components), 'network')} of the folds."
    if members["stage"].max() > 1:
        last = members[(members["stage"] > 1) & (members["weight"] > 0)]
        count = last.groupby(["view", "family", "dim"]).ngroups
        number = f" {count:,}" * (count > 1)
        kept = (
            f"The model is a refit of the best{number} on all training samples, with "
            f"{counted(len(model.components), 'network')} in all."
        )
    sharpened = f", and its logits were then multiplied by {sharpening}" if sharpening else ""
    return [
        f"Cross-validation in {tried.max()} folds scored {counted(len(tried), 'combination')} of "
        "transformation, projection and dimension"
        + f", of which {dropped:,} were dropped after their first folds" * bool(dropped)
        + ".",
        f"Each was calibrated by temperature scaling on its held-out predictions{sharpened}.",
        f"The combinations were weighted {model.findings.weighted_by}.",
        *([kept, averaging(model)] if model.components else []),
        f"Averaging Bayesian networks on projections is due to {PAPER}, whose projections are "
        "random and whose weights are the evidence. Learning the projections and weighting by "
        "cross-validation are not part of their method.",
    ]


def two_stages(model: Ensemble) -> list[str]:
    """Describe Algorithm 1 as it ran, and say whether that was as published."""
    settings, members = model.settings, model.findings.members
    if len(members) == 1:
        return []
    stages = [own for _, own in members.groupby("stage")]
    sentence = f"A search fitted {counted(len(stages[0]), 'network')}"
    if len(stages) > 1:
        fresh = counted(len(stages[-1]), "fresh one")
        sentence += f", and a second stage {fresh} with {_dims(stages[-1])} dimensions"
    weighting, layers = settings.weighting, settings.model
    as_published = (
        members["family"].isin(LAWS).all()
        and members["view"].nunique() == 1
        and (weighting.name, weighting.temperature, settings.trainer.kl_weight) == ("elbo", 1, 1)
        and (len(stages), settings.averaging.refit_at) == (2, "best")
        and not (layers.learn_scale or layers.linear_path or _own_parts(model))
    )
    credit = f"This follows Algorithm 1 of {PAPER}."
    if not as_published:
        credit = f"This is adapted from Algorithm 1 of {PAPER}, and is not their published method."
    kept = (
        f"{sentence}. These were weighted {model.findings.weighted_by}, and after dropping "
        f"negligible weights the model had {counted(len(model.components), 'network')}."
    )
    calibration = "No temperature or other recalibration was fitted."
    return [kept, averaging(model), calibration, credit]


def averaging(model: Ensemble) -> str:
    what = "outputs" if model.settings.averaging_rule == "logits" else "predictive distributions"
    return f"A prediction is the weighted mean of their {what}."


def _dims(members: pd.DataFrame) -> str:
    return format_span((members["dim"].min(), members["dim"].max()))


def _layers(model: Ensemble) -> str:
    members = model.findings.members
    layers = model.settings.model_in(int(members["stage"].max()))
    if layers.extras:  # which `_own_parts` names
        return ""
    linear = members["family"].map(is_linear)
    if linear.all() or not layers.depth:
        return "The networks had no hidden layer, and so were linear models."
    activation = _ACTIVATIONS.get(layers.activation, layers.activation)
    return (
        f"The networks had {counted(layers.depth, 'hidden layer')} of "
        f"{layers.hidden} {activation} units"
        + " beside a linear path" * layers.linear_path
        + ", or none" * bool(linear.any())
        + "."
    )


def _training(model: Ensemble) -> str:
    settings = model.settings
    epochs = np.nanmax(model.findings.curves[..., 0], initial=0)
    optimiser = "" if TARGET in settings.optimizer else " by Adam"
    fitted = f"were fitted{optimiser}" + f" in up to {epochs:,.0f} epochs" * bool(epochs)
    weight = settings.trainer.kl_weight
    if not weight:
        return f"They {fitted}, by maximum likelihood."
    prior = "Gaussian priors" + " of a learnt scale" * settings.model.learn_scale
    priors = f", under {prior}" * (not settings.model.prior and not settings.model.extras)
    tempered = f", with the Kullback-Leibler term weighted by {weight:g}" * (weight != 1)
    return f"Their mean-field Gaussian posteriors {fitted}{priors}{tempered}."


def _own_parts(model: Ensemble) -> str:
    settings = model.settings.to_dict()
    specs = {title: settings.get(key, {}) for key, title in _PARTS.items()}
    specs["prior"] = settings["model"].get("prior", {})
    own = [f"the {title} was {spec[TARGET]}" for title, spec in specs.items() if TARGET in spec]
    return f"In place of the defaults, {listed(own)}." if own else ""
