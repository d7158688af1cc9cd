import base64
import io
import json
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib.image
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

from rpvbnn.data.dataset import Dataset
from rpvbnn.methods import method_settings
from rpvbnn.report import dimension_png, model_page, model_report
from rpvbnn.report.prediction_panels import Outcomes, prediction_panels, reliability_bins
from rpvbnn.report.summary import model_summary
from rpvbnn.training.pipeline import fit_ensemble
from rpvbnn.training.problem import Problem

CLASSES = np.array(["$\\frac$", "<b>bold</b>", "腫瘍"])
FEATURE = '"><script>alert(1)</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.links = set(), [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if data.strip():
            self.texts.append(data.strip())

    def after(self, text):
        return self.texts[self.texts.index(text) + 1]


def rows(count, seed):
    rng = np.random.default_rng(seed)
    codes = np.arange(count) % 3
    frame = pd.DataFrame(rng.normal(size=(count, 6)), columns=[FEATURE, *"abcde"])
    frame[FEATURE] += 3 * codes
    return Dataset(frame.rename(index=lambda row: f"<i>{seed}-{row}"), CLASSES[codes])


TRAIN, TEST = rows(60, 0), rows(45, 1)


@pytest.fixture(scope="module")
def guided():
    changes = {"projection.families": ["supervised", "principal"], "trainer.max_epochs": 60}
    return fit_ensemble(Problem(TRAIN, method_settings("guided", changes | {"weighting.folds": 2})))


@pytest.fixture(scope="module")
def paper():
    return fit_ensemble(Problem(TRAIN, method_settings("paper", {"trainer.max_epochs": 60})))


def page(model, train=TRAIN, test=None, **more):
    notes = ["<u>note</u> {{ 7 * 7 }}"]
    return Page(
        model_report(model, title="<em>\udcff", notes=notes, train=train, test=test, **more)
    )


def test_the_page_is_self_contained_and_users_text_stays_text(guided, recwarn):
    shown = page(guided, test=TEST)
    assert not shown.tags & {"script", "b", "i", "u", "em", "link"}
    assert {FEATURE, *CLASSES, "<em>?", "<u>note</u> {{ 7 * 7 }}"} <= set(shown.texts)
    assert len(shown.links) == 6
    for link in shown.links:
        png = base64.b64decode(link.removeprefix("data:image/png;base64,"), validate=True)
        assert matplotlib.image.imread(io.BytesIO(png)).std() > 0.01
    assert not recwarn.list
    probabilities = guided.predict(TEST.features).probabilities
    assert (
        shown.after("Accuracy") == f"{(CLASSES[probabilities.argmax(1)] == TEST.labels).mean():.1%}"
    )
    assert shown.after("Probability") == TEST.features.index[probabilities.max(1).argmin()]
    assert "45 test rows, which took no part" in shown.text


def test_without_test_rows_guided_shows_its_held_out_rows(guided):
    shown, held_out = page(guided), guided.findings.held_out
    assert "cross-fitted" in shown.text
    assert "ELBO is not what sets the weights" in shown.text
    assert shown.after("Log-loss") == f"{-np.log(held_out.own).mean():.3f}"
    assert (
        shown.after("Probability") == TRAIN.features.index[held_out.probabilities.max(1).argmin()]
    )
    assert shown.after("Stability") == FEATURE


def test_training_rows_are_marked_and_sampled_when_dear(paper, monkeypatch):
    monkeypatch.setattr(model_page, "_MULTIPLICATIONS", 0)
    monkeypatch.setattr(model_page, "_LEAST_ROWS", 20)
    shown = page(paper)
    assert "a random 20 of the 60 training rows, which the model has seen" in shown.text
    assert shown.after("ROC") == shown.after("Confusion") == "training rows"
    assert "held-out" not in shown.text


def test_poor_results_and_diverged_members_are_announced(paper):
    members = paper.findings.members.copy()
    members.loc[members.weight.idxmin(), ["diverged", "elbo", "weight"]] = True, np.nan, 0
    broken = replace(paper, findings=replace(paper.findings, members=members))
    shown = page(broken, test=TEST, test_probabilities=np.full((45, 3), 1 / 3))
    assert "no better than the majority rate" in shown.text
    assert "diverged and have no weight: 1" in shown.text


def test_one_member_and_no_rows():
    lone = fit_ensemble(Problem(TRAIN, method_settings("vbnn", {"trainer.max_epochs": 1})))
    shown = page(lone, train=None)
    assert "Only dimension 6 was tried" in shown.text
    assert "Too few members" in shown.text
    assert "ROC" not in shown.texts
    assert dimension_png(lone).startswith(b"\x89PNG")


def test_tables_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    probabilities, labels = rng.dirichlet([1, 1, 1], 90), rng.integers(3, size=90)
    roc, _, confusion, _ = prediction_panels(
        Outcomes(probabilities, np.arange(3), labels, np.arange(90), "test rows")
    )
    aucs = roc_auc_score(labels, probabilities, multi_class="ovr", average=None)
    assert [row[1] for row in roc.grid.rows] == [f"{auc:.3f}" for auc in aucs]
    counts = [[int(cell.text) for cell in row[1:]] for row in confusion.grid.rows]
    assert counts == confusion_matrix(labels, probabilities.argmax(1)).tolist()


def test_rows_of_one_unknown_class():
    outcomes = Outcomes(
        np.full((2, 2), 0.5), np.arange(2), np.full(2, 9), np.arange(2), "test rows"
    )
    roc, _, confusion, _ = prediction_panels(outcomes)
    assert roc.png is None
    assert "Wrong: 2 of 2" in confusion.sentence


def test_calibrated_probabilities_lie_on_the_diagonal():
    rng = np.random.default_rng(0)
    p = rng.random(40_000)
    labels = (rng.random(len(p)) < p).astype(int)
    outcomes = Outcomes(np.c_[1 - p, p], np.arange(2), labels, np.arange(len(p)), "test rows")
    confidence, accuracy, sizes = reliability_bins(outcomes)
    np.testing.assert_allclose(confidence, np.arange(0.525, 1, 0.05), atol=0.01)
    np.testing.assert_allclose(accuracy, confidence, atol=0.025)
    assert sizes.sum() == len(p)


def test_the_summary_is_plain_json(guided, paper):
    stacked, plain = (
        json.loads(json.dumps(model_summary(m), allow_nan=False)) for m in (guided, paper)
    )
    assert stacked["signal_found"] is True
    assert stacked["held_out"]["majority_rate"] == pytest.approx(1 / 3)
    assert (plain["signal_found"], plain["held_out"]) == (None, None)
    assert plain["neighborhood"][0] <= plain["best_dim"] <= plain["neighborhood"][1]
