"""Each feature's share in one prediction, by integrated gradients (Sundararajan et al., 2017)."""

import numpy as np
import torch
from numpy.typing import NDArray

from rpvbnn.ensemble.model import Ensemble, Rows

_POINTS = 12
_CELLS_AT_ONCE = 1 << 22  # every view is held, with its gradient


def explain(model: Ensemble, rows: Rows) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The shares (rows, needed columns), and the value (rows,) of the average sample.

    The two add up to the likelihood's `explained`. The path from the average sample to a row is
    straight in each view.
    """
    schema = model.needed[0].schema
    shares, base = np.zeros((rows.x.shape[0], len(schema.names))), np.zeros(rows.x.shape[0])
    points, weights = np.polynomial.legendre.leggauss(_POINTS)
    with torch.inference_mode(False), torch.enable_grad():
        for own, mixture, places, views in model.pieces(rows, torch.device("cpu"), _CELLS_AT_ONCE):
            prepared = [x.clone() for x in views]
            at, explained = mixture(prepared)[0], own.likelihood.explained
            totals = torch.zeros(len(places), len(schema.names), dtype=torch.float64)
            for point, weight in zip(((points + 1) / 2).tolist(), weights / 2, strict=True):
                along = [(point * x).requires_grad_() for x in prepared]
                value = explained(mixture(along)[0], at).sum()
                for i, slope in enumerate(torch.autograd.grad(value, along)):
                    sources = torch.tensor(schema.sources[own.preparations[i].scaler.columns])
                    totals.index_add_(1, sources, slope * prepared[i], alpha=float(weight))
            start = explained(mixture(0 * x for x in prepared)[0], at)
            # What the quadrature leaves is spread in proportion, so that the sum is exact.
            left = explained(at, at) - start - totals.sum(1)
            totals += left[:, None] * totals.abs() / totals.abs().sum(1, keepdim=True).clamp(1e-300)
            shares[places], base[places] = totals.numpy(), start.numpy()
    return shares, base
