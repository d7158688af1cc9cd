"""What the report, the terminal and the Methods paragraph say of a panel and its equation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.ticker import NullLocator, PercentFormatter

from rpvbnn.display.page import Card, Grid, counted, listed, wrapped
from rpvbnn.display.plots import BLUE, GREY, ORANGE, bars, fix_ticks, label, named_rows, new_figure
from rpvbnn.model.ensemble import Ensemble
from rpvbnn.model.equation_table import equation_table
from rpvbnn.model.findings import FALSE_DISCOVERIES, PanelSearch
from rpvbnn.model.folder import EQUATION
from rpvbnn.outcomes.scores import format_interval, format_score, score_name

_FEATURES_SHOWN = 40
_RIVALS_SHOWN = 5
_INTERVALS = (
    "The 95% intervals are for the coefficients that this panel would have in the whole "
    "population. They come from a fit without shrinkage, and were widened for the choice of the "
    "features (Benjamini and Yekutieli, 2005), so the shrunken coefficients lie off their centres."
)


def panel_cards(model: Ensemble) -> list[Card]:
    """Show the equation, how the score grows with the size, and how steadily it was chosen."""
    if (search := model.findings.panel) is None or model.panel is None:
        return []
    chosen = pd.Series(search.chosen, model.inputs.titles)
    panel = chosen.index[pd.Index(model.schema.names).isin(model.panel)].tolist()
    return [
        *_equation_cards(model),
        _score_against_size(search, len(model.panel), model.outcome.headline),
        _times_chosen(chosen.sort_values(ascending=False, kind="stable"), panel),
    ]


def terminal_text(model: Ensemble) -> str:
    """Say how large the panel is and what its model is, with any equation; "" without a panel."""
    if model.panel is None:
        return ""
    sentences = [f"The panel has {counted(len(model.panel), 'feature')}."]
    if model.settings.preprocess.panel == "auto":
        aside = ", references aside," * bool(model.references)
        sentences.append(f"Its false discovery rate{aside} is at most {FALSE_DISCOVERIES:.0%}.")
    sentences += [_reference_sentence(model), _model_sentence(model)]
    text = wrapped(" ".join(filter(None, sentences)))
    table = equation_table(model)
    return text if table is None else f"{text}\n\n{_equation_card(model, table).text()}"


def methods_sentences(model: Ensemble) -> list[str]:
    """Say how the panel was chosen, what bounds its errors, and how its model was fitted."""
    if (search := model.findings.panel) is None:
        return []
    bound = (
        "each feature's own p-value had to be at most 0.02 k / m, for k features kept of m tested, "
        f"which bounds the false discovery rate by {FALSE_DISCOVERIES:.0%} (Su, 2018)"
    )
    if model.panel is None:
        return [f"A panel was sought, in which {bound}. None passed, so all features were kept."]
    chosen = f"A panel of {counted(len(model.panel), 'feature')} was chosen"
    again = "The choice was repeated within each cross-validation fold."
    if search.rivals is None:  # its model is the networks, in a view that has no equation
        return [f"{chosen} by a sparse linear regression.", again]
    adjusted = [
        *["the batches"] * (model.held_out is not None and model.held_out.batches is not None),
        *["the covariates"] * bool(model.inputs.covariates),
    ]
    chosen += " by the largest coefficients of an elastic net"
    chosen += f", after adjustment for {' and '.join(adjusted)}" * bool(adjusted)
    logged = model.panel_values is not None and model.panel_values.pseudocounts.any()
    sentences = [
        f"{chosen}.",
        f"The BIC set its size, and {bound}." * (model.settings.preprocess.panel == "auto"),
        again,
        "Counts and skewed values entered as binary logarithms, with a pseudocount." * bool(logged),
        "The need for a reference was judged once, on all training samples." * bool(logged),
        _reference_sentence(model),
        _model_sentence(model),
    ]
    if model.equation is not None:
        sentences += [
            f"It is a {model.outcome.linear_model_name} model with a ridge penalty, which was "
            "weaker for features with larger coefficients in the elastic net. Cross-validation "
            f"chose its typical prior standard deviation ({model.equation.shrinkage[0]:.2g} for a "
            f"standardised feature), and a factor of {model.equation.shrinkage[1]:.2g} on the fit.",
            "Each batch had its own intercept, and the equation is that of an average batch."
            * ("the batches" in adjusted),
            _INTERVALS,
        ]
    return [sentence for sentence in sentences if sentence]


def _reference_sentence(model: Ensemble) -> str:
    if not (references := model.references):
        return ""
    within = ", within its block," * bool(model.inputs.blocks)
    return (
        f"So that depth or dilution does not matter, a value is divided{within} by a reference R "
        f"from the panel: {'the sum of ' * (len(references) > 1)}{listed(references)}."
    )


def _model_sentence(model: Ensemble) -> str:
    search, name = model.findings.panel, model.outcome.headline
    if search is None or search.rivals is None:
        return "Its model is an average of networks, so it has no equation."
    linear, networks = (format_score(name, score) for score in search.rivals)
    if model.equation is None:
        return (
            "Its model is an average of networks, which did clearly better than a linear equation, "
            f"whose held-out {score_name(name)} was {linear}."
        )
    return (
        "Its model is one linear equation, as neural networks on the panel did not do clearly "
        f"better: their held-out {score_name(name)} was {networks}."
    )


def _equation_cards(model: Ensemble) -> list[Card]:
    if (table := equation_table(model)) is None:
        return [Card("No equation", _model_sentence(model), wide=True)]
    card = _equation_card(model, table)
    lead = f"{_model_sentence(model)} {_reference_sentence(model)}".strip()
    whole = replace(card, sentence=f"{lead} {card.sentence}")
    return [whole, _coefficient_plot(model, table)]


def _terms(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that have a coefficient, and give each a `name`."""
    terms = table[table["term"].isin(["intercept", "feature", "covariate"])]
    names = []
    for block, feature, level in terms[["block", "feature", "level"]].to_numpy():
        name = f"{block}:{feature.removeprefix(f'{block}:')}" if block else feature or "Intercept"
        names.append(f"{name} = {level}" if level else name)
    if terms["class"].nunique() > 1:
        names = [f"{name} ({own})" for name, own in zip(names, terms["class"], strict=True)]
    return terms.assign(name=names)


def _equation_card(model: Ensemble, table: pd.DataFrame) -> Card:
    form, terms = model.outcome.equation_form(), _terms(table)

    def with_intervals(*columns: str) -> list[str]:
        rows = terms[list(columns)].to_numpy()
        return ["" if np.isnan(row[0]) else format_interval(row, ".3g") for row in rows]

    columns = {
        "Term": terms["name"].tolist(),
        "Value": terms["transform"].replace("x == level", "1 or 0").tolist(),
        "Coefficient (95%)": with_intervals("coefficient", "low", "high"),
    }
    sentence = f"The intercept plus each coefficient times its value is {form.meaning}."
    if form.ratio:
        title = form.ratio.replace("_", " ")
        columns[f"{title.capitalize()} (95%)"] = with_intervals(
            form.ratio, "ratio_low", "ratio_high"
        )
        sentence += f" The {title} is for one unit of the value"
        logged = terms["transform"].str.contains("log2").any()
        sentence += ", which for log2 is a doubling." if logged else "."
    sentence += (
        f" The intervals allow for the choice of the features. {EQUATION} has all digits, the "
        "limits at which values are clipped, and what a missing one takes."
    )
    if model.for_batches is not None:
        sentence += " It is for a sample that stands alone; an aligned batch has its own fit."
    grid = Grid(list(columns), list(zip(*columns.values(), strict=True)))
    return Card("The equation", sentence, grid=grid, wide=True, badge="training rows")


def _coefficient_plot(model: Ensemble, table: pd.DataFrame) -> Card:
    """Draw the coefficients for one standard deviation, so that they share an axis."""
    terms = _terms(table).query("term != 'intercept'").head(_FEATURES_SHOWN)
    names = terms["name"].tolist()
    ends = terms[["low", "coefficient", "high"]].mul(terms["deviation"], axis=0).to_numpy().T
    figure, axes = named_rows(names)
    axes.axvline(0, color=GREY, ls="--", lw=1)
    axes.hlines(range(len(names)), ends[0], ends[2], color=BLUE, lw=1.5)
    axes.plot(ends[1], range(len(names)), "o", color=BLUE, ms=5)
    label(axes, "Coefficient for one standard deviation", "")
    sentence = f"The change in {model.outcome.equation_form().meaning}. {_INTERVALS}"
    return Card("Coefficients", sentence, figure, badge="training rows")


def _score_against_size(search: PanelSearch, size: int, score: str) -> Card:
    figure, (axes,) = new_figure()
    axes.plot(search.sizes, search.scores, "o-", color=BLUE, lw=1.6)
    if search.intervals is not None:
        bars(axes, search.sizes, search.intervals.T, color=BLUE)
    axes.axvline(size, color=ORANGE, lw=1.3, zorder=1)
    axes.set_xscale("log")
    axes.xaxis.set_minor_locator(NullLocator())
    fix_ticks(axes.xaxis, search.sizes, [str(count) for count in search.sizes])
    label(axes, "Features in the panel", f"Held-out {score_name(score)}")
    sentence = (
        "The score of a quick ridge model on panels that each fold chose for itself; the orange "
        "line marks this panel. Taking the size where it peaks would flatter the estimate."
    )
    sentence += " The bars are 95% intervals." * (search.intervals is not None)
    return Card("Score against panel size", sentence, figure, badge="held-out rows")


def _times_chosen(chosen: pd.Series, panel: Sequence[str]) -> Card:
    kept = chosen.index.isin(panel)
    rivals = chosen[~kept & (chosen > 0)].head(_RIVALS_SHOWN)
    ours = chosen[kept].head(_FEATURES_SHOWN)
    names = [*ours.index, *rivals.index]
    figure, axes = named_rows(names)
    tints = [BLUE] * len(ours) + [GREY] * len(rivals)
    axes.hlines(range(len(names)), 0, [*ours, *rivals], colors=tints, lw=8)
    axes.set_xlim(0, 1.05)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    label(axes, "Folds that chose it", "")
    sentence = (
        "The share of the folds whose own panel held each feature; grey ones are not in this "
        "panel. One that few chose could be swapped for another."
    )
    return Card("How often each was chosen", sentence, figure)
