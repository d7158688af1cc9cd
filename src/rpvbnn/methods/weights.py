"""Weights from log scores, the prior and posterior over the dimension, and doubts about ELBOs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from scipy.special import softmax

from rpvbnn.arrays import Floats, Mask
from rpvbnn.errors import InputError
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.members import MemberResult
from rpvbnn.nn.posterior import ERRORS_APART
from rpvbnn.parts import Spec, blaming, factory
from rpvbnn.projections.families import chosen_families, is_label_blind
from rpvbnn.settings import Settings
from rpvbnn.training.convergence import late_rise


def normalised(log_weights: ArrayLike) -> Floats:
    """The softmax, in which a diverged member's NaN gets no weight."""
    values = np.asarray(log_weights, dtype=np.float64)
    return softmax(np.where(np.isfinite(values), values, -np.inf))


def elbo_weights(
    results: Sequence[MemberResult], prior: Spec | None, temperature: float = 1.0
) -> Floats:
    """Weigh members by prior · exp(ELBO / temperature)."""
    elbos = np.where(usable(results), [result.elbo.value for result in results], np.nan)
    return normalised(log_priors(results, prior) + (elbos - np.nanmax(elbos)) / temperature)


def usable(results: Sequence[MemberResult]) -> Mask:
    """Which members did not diverge. Raises if all did."""
    sound = np.array([not result.diverged for result in results], dtype=bool)
    if not sound.any():
        raise InputError("Every member diverged. Lower trainer.lr.")
    return sound


def log_priors(results: Sequence[MemberResult], prior: Spec | None) -> Floats:
    """Each member's log-prior under `weighting.prior`; NaN if it diverged."""
    dims = [result.member.dim for result in results]
    return np.where(usable(results), log_prior_over(dims, prior), np.nan)


def log_prior_over(dims: ArrayLike, spec: Spec | None) -> Floats:
    """The log-prior of a member of each dimension, up to a constant. Without a spec it is uniform.

    The spec names a distribution of `torch.distributions`, or a function of the dimension.
    """
    values = torch.tensor(np.asarray(dims), dtype=torch.float64)
    if not spec:
        return np.zeros(len(values))
    make = factory("weighting.prior", spec)
    with blaming("weighting.prior cannot weigh these dimensions"):
        if isinstance(make.func, type):
            log_prior = make().log_prob(values).numpy()
        else:
            log_prior = np.array([make(int(dim)) for dim in values], dtype=np.float64)
    if np.isnan(log_prior).any() or not np.isfinite(log_prior.max()):
        raise InputError("weighting.prior must give log-probabilities, and not all of them -inf.")
    return log_prior


def largest_likely(dims: list[int], prior: Spec | None) -> int:
    """The largest of `dims` that the prior makes at least a hundredth as likely as its mode."""
    log_prior = log_prior_over(dims, prior)
    return int(np.array(dims)[log_prior >= log_prior.max() - np.log(100)].max())


def gives_evidence(settings: Settings) -> bool:
    """Whether ELBOs bound the evidence, which they do not if the labels shaped the inputs."""
    blind = all(map(is_label_blind, chosen_families(settings.projection)))
    return blind and not settings.preprocess.screen


@dataclass(frozen=True)
class Lead:
    """How far the best member's ELBO lies above the next one's."""

    dims: tuple[int, int]  # of the best member and the next
    gap: float  # in nats
    error: float

    @property
    def told_apart(self) -> bool:
        return self.gap > ERRORS_APART * self.error


def leaders(members: pd.DataFrame) -> Lead | None:
    """The lead within one stage. ELBOs on different folds cannot be compared, and have none."""
    two = members[~members.diverged & members.fold.isna()].nlargest(2, "elbo")
    if len(two) < 2:
        return None
    first, second = two["dim"].tolist()
    return Lead((first, second), float(np.ptp(two.elbo)), math.hypot(*two.elbo_se))


def elbo_warnings(model: Ensemble) -> list[str]:
    """Say where the ELBOs that chose the dimension or the weights cannot be trusted."""
    findings, settings = model.findings, model.settings
    found = []
    best = findings.members["elbo"][~findings.members["diverged"]].max()
    if settings.weighting.signal_odds and not gives_evidence(settings):
        found.append(
            "The labels shaped the networks' inputs, by screening or in the projections, so their "
            "ELBOs can show neither a signal nor a dimension. method=guided can judge such a fit."
        )
    elif findings.signal_found is None and best < (findings.null_elbo or -np.inf):
        found.append(
            f"No network's ELBO ({best:,.1f} at best) passes the evidence of the model without "
            f"features ({findings.null_elbo:,.1f}). This bound is too loose to show a signal, and "
            "it favours small dimensions; that of method=evidence is tighter."
        )
    for stage, members in findings.members.groupby("stage"):
        lead = leaders(members)
        if lead is None or (stage == 2 and settings.weighting.name != "elbo"):
            continue
        if rise := late_rise(findings.curves[members.index]):
            epochs = np.nanmax(findings.curves[members.index, :, 0])
            found.append(
                f"The ELBOs of stage {stage} were still rising when training ended, by {rise:,.0f} "
                f"nats in its last quarter. That favours small dimensions. Set trainer.max_epochs "
                f"above {epochs:.0f}."
            )
        # An error of under a nat hardly moves a weight, so such members share it rightly.
        if not lead.told_apart and lead.error > 1:
            found.append(
                f"The two best networks of stage {stage}, of dimensions {lead.dims[0]} and "
                f"{lead.dims[1]}, are tied within their error: {lead.gap:.1f} ± {lead.error:.1f} "
                "nats apart. Raising elbo.max_samples may tell them apart."
            )
    return found
