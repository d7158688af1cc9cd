"""Recognises the training rows among new ones, without keeping their values."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rpvbnn.arrays import Floats, Floats32, Ints, Mask, Reals
from rpvbnn.seeds import generator

_MOST_NUMBERS = 32
# A row is a training row if it lies close to one, as a share of that one's distance from the next.
# This share allows for rounding.
_CLOSE = 0.1
# Where no two training samples are that alike, a wider share also allows for gaps and remeasuring.
_WIDEST = 0.55
# With few numbers the share is cut, so that a table of new rows holds a false match this rarely.
_CHANCE = 1e-3
_PROBES = 1000


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """A few random mixtures of each training row: at most half as many as it has features."""

    mixtures: Floats32  # (condensed features, numbers)
    prints: Floats  # (distinct rows, numbers)
    coincidence: Floats  # (): the share of rows that equal one of another group
    reach: Floats  # (): how close a match must lie

    @classmethod
    def learn(cls, condensed: Reals, groups: Ints) -> Self:
        count = np.clip(condensed.shape[1] // 2, 1, _MOST_NUMBERS)
        shape = condensed.shape[1], int(count)
        mixtures = generator("fingerprints").normal(size=shape).astype(np.float32)
        prints, kinds = np.unique(_printed(condensed, mixtures), axis=0, return_inverse=True)
        owners = np.bincount(np.unique(np.c_[kinds, groups], axis=0)[:, 0])
        one_a_group = prints[np.unique(kinds[np.unique(groups, return_index=True)[1]])]
        reach = np.array(_reach(one_a_group))
        return cls(mixtures, prints, np.array((owners[kinds] > 1).mean()), reach)

    def match(self, condensed: Reals) -> Mask:
        """Mark the rows that are training rows.

        In a table of few values different samples coincide, so more must match than do by chance.
        """
        from scipy.spatial import KDTree

        tree = KDTree(self.prints)
        distances, nearest = tree.query(_printed(condensed, self.mixtures))
        spacing = tree.query(self.prints[nearest], k=2)[0][:, 1]
        safe = (_CHANCE / len(distances)) ** (1 / self.prints.shape[1])
        found = distances <= spacing * min(float(self.reach), safe)
        chance = float(self.coincidence)
        return found & (found.mean() > chance + 3 * (chance * (1 - chance) / len(found)) ** 0.5)


def _reach(prints: Floats) -> float:
    """Stay well short of the closest that a training sample comes to passing for another."""
    from scipy.spatial import KDTree

    if len(prints) < _MOST_NUMBERS // 2:
        return _CLOSE
    tree, probes = KDTree(prints), np.arange(len(prints))[:: 1 + len(prints) // _PROBES]
    distances, nearest = (found[:, 1] for found in tree.query(prints[probes], k=2))
    spacings, others = tree.query(prints[nearest], k=3)
    spacing = np.where(others[:, 1] == probes, spacings[:, 2], spacings[:, 1])
    return float(np.clip((distances / spacing).min() ** 2, _CLOSE, _WIDEST))


def _printed(condensed: Reals, mixtures: Floats32) -> Floats:
    """Rounded, so that equal rows get equal prints wherever they stand in a product."""
    return (condensed.astype(np.float32).astype(np.float64) @ mixtures).round(9)
