"""What each block adds to a panel, which is one model across the blocks."""

from dataclasses import dataclass, replace

from rpvbnn.arrays import Floats, Mask
from rpvbnn.outcomes.base import Outcome


@dataclass(frozen=True, eq=False)
class BlockTerms:
    """What each block added to the training rows' held-out predictions. An absent one adds 0."""

    terms: Floats  # (blocks, rows, width), on the scale of the outputs
    present: Mask  # (rows, blocks)
    scores: Floats  # (blocks, `SCORE_COLUMNS`)

    def calibrated(self, outcome: Outcome, absent: Mask) -> Outcome:
        """Set thresholds and intervals on the held-out rows as if they lacked these blocks."""
        held = outcome.held_out
        assert held is not None
        predictive = outcome.likelihood.moved(held.predictive, -self.terms[absent].sum(0))
        return replace(outcome, held_out=replace(held, predictive=predictive))
