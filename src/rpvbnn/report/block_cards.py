"""The card that says what each block adds."""

from rpvbnn.display.page import Card, Grid
from rpvbnn.model.blocks import SCORE_COLUMNS, block_table
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.outcomes.base import HELD_OUT
from rpvbnn.outcomes.scores import SCORE_TITLES
from rpvbnn.report.performance import score_with_interval


def block_cards(model: Ensemble) -> list[Card]:
    if (table := block_table(model)) is None:
        return []
    score = table.attrs["score"]
    rows = [
        [
            str(block),
            f"{own['rows']:,.0f}" if own["rows"] else "not used",
            f"{own['importance']:.0%}",
            score_with_interval(score, *own[list(SCORE_COLUMNS[:3])]),
            score_with_interval(score, *own[list(SCORE_COLUMNS[3:])]),
        ]
        for block, own in table.iterrows()
    ]
    sentence = (
        "On the samples that have the block, with 95% intervals. Where the loss could be 0, the "
        "other blocks may do as well without it. Two blocks that tell the same can each be "
        "spared, but not both."
    )
    if model.inputs.covariates:
        sentence += " Every score includes the covariates."
    if model.held_out is None:
        sentence += " This method holds no sample out, so these are of smaller fits that do."
    alone = f"{SCORE_TITLES[score]} alone"
    grid = Grid(["Block", "Samples", "Importance", alone, "Lost without it"], rows)
    return [Card("What each block adds", sentence, grid=grid, wide=True, badge=HELD_OUT)]
