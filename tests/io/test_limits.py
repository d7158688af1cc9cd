"""Cells beyond an assay's limits, and percentages."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rpvbnn.errors import InputError
from rpvbnn.io.cells import ABOVE, BELOW, limit_of
from tests.io.test_dialects import CASES, GENES, X

LOW = [
    "<LOD",
    "< LLOQ",
    "<loq",
    "BLQ",
    "BLOQ",
    "BQL",
    "BDL",
    "b.d.l.",
    "LOD",
    "below detection",
    "Below Detection Limit",
    "below LOD",
    "below the limit of quantification",
    "Below Fit Curve Range",
    "not detected",
    "Non-detect",
    "undetectable",
    "ND",
    "n.d.",
    "N/D",
    "<0.05",
    "≤0,5",
    "<= 1e-3",
    "<.5 ng/mL",
    "<1%",
    "OOR<",
    "OOR <",
    "<LOD (0.05)",
    "BLQ<(1.00)",
    "No Peak",
]
HIGH = [
    ">ULOQ",
    "> ULOD",
    "ALQ",
    ">1000",
    "≥ 1,000",
    "OOR>",
    "OOR >",
    "above range",
    "Above Fit Curve Range",
    "Undetermined",
    "No Ct",
    "no Cq",
    "NoAmp",
    ">40",
]


def study(marker, **others):
    count = len(marker)
    frame = pd.DataFrame(np.random.default_rng(1).normal(5, 1, (count, 3)).round(2)).add_prefix("a")
    frame = frame.assign(marker=marker, status=np.resize(["ill", "well"], count), **others)
    return frame.set_axis(pd.Index([f"P{at}" for at in range(count)], name="sample"))


def test_spellings_of_limits():
    assert [text for text in LOW if limit_of(text) != BELOW] == []
    assert [text for text in HIGH if limit_of(text) != ABOVE] == []
    others = [
        "",
        "5",
        "NA",
        "<NA>",
        "None",
        "-",
        "inf",
        "ND1",
        "ND4L",
        "BDL-1",
        "NF1",
        "<median",
        "50-60",
    ]
    assert [text for text in others if limit_of(text)] == []


def as_workbook(frame):
    frame.to_excel(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "write",
    [
        pd.DataFrame.to_csv,
        lambda frame: frame.T.to_csv(sep="\t"),
        lambda frame: frame.to_csv(sep=";", decimal=","),
        as_workbook,
        pd.DataFrame.to_parquet,
    ],
)
def test_limits_are_marked_or_missing_in_every_container(read, write):
    content = write(study([*LOW, *HIGH, "7", "NA"]))
    expected = [BELOW] * len(LOW) + [ABOVE] * len(HIGH) + [7, np.nan]
    marked, plain = (read(content, label="status", mark_limits=mark) for mark in (True, False))
    assert_array_equal(marked.features["marker"], expected)
    assert plain.features["marker"].dropna().tolist() == [7]
    summary = marked.summary()
    assert summary == plain.summary()
    assert (summary["missing_cells"], summary["limit_cells"]) == (1, len(LOW + HIGH))
    assert f"beyond a limit ({len(LOW + HIGH)}), are in 'marker'" in " ".join(marked.notes)


def test_a_marker_that_one_class_lacks_is_neither_a_leak_nor_an_id(read):
    frame = study([1, "<LOD"] * 10, never=["ND"] * 20, sex=["F"] * 7 + ["M"] * 13)
    table = read(frame.to_csv(), label="status", mark_limits=True)
    assert table.features["marker"].tolist() == [1, BELOW] * 10
    assert table.features["never"].tolist() == [BELOW] * 20
    assert not [note for note in table.notes if "Warning" in note or "no values" in note]
    new = read(frame.iloc[1:2].to_csv(), known=list(table.features), mark_limits=True)
    assert new.features[["marker", "never"]].to_numpy().tolist() == [[BELOW, BELOW]]


def test_an_undetected_target_takes_the_most_cycles(read):
    text = study([21.5, "ND", "<15", "Undetermined"]).rename(columns={"marker": "IL6_Ct"}).to_csv()
    assert read(text, mark_limits=True).features["IL6_Ct"].tolist() == [21.5, ABOVE, BELOW, ABOVE]


def test_a_declared_spelling_is_plain_missing_and_infinity_is_refused(read):
    table = read(study([1.5, "<LOD", "BLQ"]).to_csv(), missing="<lod", mark_limits=True)
    assert_array_equal(table.features["marker"], [1.5, np.nan, BELOW])
    with pytest.raises(InputError, match="infinite"):
        read(study([1.5, "<LOD", "-Inf"]).to_csv(), mark_limits=True)


@pytest.mark.parametrize(
    "levels",
    [["<50", "50-60", ">60"], ["<50", ">=50"], ["ND", "high"], ["0%", "1-49%", "50%"]],
)
def test_levels_stay_levels_and_labels_are_never_marked(read, levels):
    frame = study(levels * 3)
    assert read(frame.to_csv(), mark_limits=True).features["marker"].tolist() == levels * 3
    assert read(frame.to_csv(), label="marker", mark_limits=True).labels.tolist() == levels * 3
    model = {"known": ["a0", "marker"], "text_features": ["marker"], "mark_limits": True}
    assert read(frame[:1].to_csv(), **model).features["marker"].tolist() == levels[:1]


@pytest.mark.parametrize(
    ("name", "spelling"),
    [
        ("maxquant", "0"),
        ("fragpipe", "0.0"),
        ("diann", ""),
        ("diann-long", "0"),
        ("spectronaut", "Filtered"),
        ("proteome-discoverer", ""),
        ("biocrates", "< LOD"),
    ],
)
def test_a_tools_gaps_are_below_the_limit(read, name, spelling):
    text = CASES[name].text.replace(f"\t{X[2, 3]}", f"\t{spelling}")
    for known in None, GENES:
        table = read(text, known=known, mark_limits=True)
        assert_array_equal(table.features, np.where(X[2, 3] == X, BELOW, X))
    if spelling:
        table = read(text, missing=spelling, mark_limits=True)
        assert_array_equal(table.features, np.where(X[2, 3] == X, np.nan, X))


def test_limits_and_percentages_in_covariates(read):
    frame = study([1.5] * 4)
    about = frame[["status"]].assign(
        crp=["2,5", "<0,3", "11,25", ">200"],
        purity=["35%", "7,5 %", "", "0"],
        age=["<50", ">50"] * 2,
    )
    given = {"labels": about.to_csv(sep=";"), "label": "status", "covariates": list(about)[1:]}
    features = read(frame.drop(columns="status").to_csv(), mark_limits=True, **given).features
    assert features["crp"].tolist() == [2.5, BELOW, 11.25, ABOVE]
    assert_allclose(features["purity"], [0.35, 0.075, np.nan, 0])
    assert features["age"].tolist() == ["<50", ">50"] * 2


def test_percentages_are_fractions(read):
    frame = study(["12%", "7.5%", "<1%", "100%"])
    for text in frame.to_csv(), frame.T.to_csv():
        table = read(text, label="status", mark_limits=True)
        assert_allclose(table.features["marker"], [0.12, 0.075, BELOW, 1])
    assert_allclose(
        read(frame[:2].to_csv(), label="marker", task="regression").labels, [0.12, 0.075]
    )
    with pytest.raises(InputError, match="'marker' has '40' among percentages"):
        read(study(["12%", "40"]).to_csv())


SIGNED = [0.62, -1.5, 2.25, -0.4, 1.1, 0.2, 3.0, -2.0]


@pytest.mark.parametrize("form", ["({})", "{}-"])
@pytest.mark.parametrize("mark", [".", ","])
def test_negatives_as_accountants_write_them(read, form, mark):
    cells = [(form.format(-x) if x < 0 else str(x)).replace(".", mark) for x in SIGNED]
    frame = pd.DataFrame({"marker": cells, "other": range(20, 100, 10)}, [*"abcdefgh"])
    for text in frame.to_csv(sep=";"), frame[1:2].to_csv(sep=";"):
        table = read(text, known=["marker", "other"])
        assert table.features["marker"].tolist() in (SIGNED, [-1.5])
        assert "read as negative" in " ".join(table.notes)
    if mark == ".":
        assert read(frame.to_csv(), label="marker", task="regression").labels.tolist() == SIGNED


@pytest.mark.parametrize(
    "cells",
    [
        ["(0.02)", "(0.04)", "1.5", "2.5", "0.4", "7.5", "0.1"],  # estimates under a limit
        ["(1.5)", "-0.5", "2.5"],
        ["(7.5)", *(f"{n}.25" for n in range(20))],  # one that failed a check
    ],
)
def test_brackets_that_may_flag_a_value_are_refused(read, cells):
    frame = pd.DataFrame({"marker": cells, "other": 0.5}).rename(index="s{}".format)
    for options in {}, {"label": "marker", "task": "regression"}:
        with pytest.raises(InputError, match=r"'marker' has '\(.*negative number or a flagged"):
            read(frame.to_csv(), **options)
