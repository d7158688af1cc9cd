"""A paragraph for the methods section of a paper, from what the model records."""

import platform

import numpy as np
import torch

from rpvbnn import __version__
from rpvbnn.ensemble.model import Ensemble
from rpvbnn.report.page import Section
from rpvbnn.report.summary import VIEW_TITLES, threshold_sentence

_PAPER = "Liu, Bhattacharya and Maiti, 2022, doi:10.1109/TNNLS.2022.3172276"
_LIKELIHOODS = {
    "classification": "a categorical likelihood",
    "regression": "a Gaussian likelihood",
    "survival": "a proportional hazards likelihood",
}
_WEIGHTS = {
    "elbo": "by their evidence lower bounds",
    "equal": "equally",
    "held_out": "by their likelihood on held-out samples",
}


def methods_section(model: Ensemble, use: str = "") -> Section:
    """`use` is a sentence on what was done with the model, if more than fitting it."""
    settings, members = model.settings, model.findings.members
    views = members["view"].unique() if "view" in members else ["raw"]
    covariates = model.inputs.covariates
    sentences = [
        f"The outcome was predicted from {len(model.schema.names) - len(covariates):,} features "
        f"by an average of variational Bayesian neural networks with "
        f"{_LIKELIHOODS[model.likelihood.task]}, each on a projection of the features ({_PAPER}).",
        f"The features entered as {_listed([VIEW_TITLES[view] for view in views])}, and were "
        "imputed with their means and scaled.",
        covariates and f"Every network also took {_listed(list(covariates))}, without projection.",
        settings.preprocess.screen
        and f"The {settings.preprocess.screen:,} features with the strongest tests were kept.",
        model.panel
        and f"A panel of {len(model.panel)} was chosen in the order of entry into a lasso path, "
        "anew within each fold.",
        f"Of {len(members):,} networks on {_listed(list(members['family'].unique()))} "
        f"projections, {len(model.components)} were kept, and weighted "
        f"{_WEIGHTS[settings.weighting.name]}.",
        _validation(model),
        threshold_sentence(model),
        use,
        "The 95% intervals rest on a jackknife over independent samples or groups, in Wilson's "
        "form for shares, with the variance doubled for cross-validated scores.",
        f"The software was rpvbnn {__version__} (Python {platform.python_version()}, PyTorch "
        f"{torch.__version__}, NumPy {np.__version__}), and the seed of the fit {settings.seed}.",
    ]
    return Section("Methods", " ".join(str(sentence) for sentence in sentences if sentence))


def _validation(model: Ensemble) -> str:
    if (held_out := model.findings.held_out) is None:
        return ""
    rows, groups = len(held_out.groups), len(np.unique(held_out.groups))
    folds = model.findings.members["fold"].nunique()
    return (
        f"Performance was estimated on {rows:,} samples by {folds}-fold cross-validation"
        + " with whole batches as the folds" * held_out.by_cohort
        + f", keeping each of {groups:,} groups together" * (groups < rows)
        + "; each fold's weights were set on the other folds."
    )


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
