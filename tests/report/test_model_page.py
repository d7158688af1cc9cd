import base64
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.metrics import log_loss

from rpvbnn import __version__
from rpvbnn.data.dataset import Dataset
from rpvbnn.model.storage import load_model
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.presets import method_settings
from rpvbnn.report import model_page
from rpvbnn.report.model_page import ModelReport, dimension_png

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
    return fit_in_memory(
        prepare(TRAIN, method_settings("guided", changes | {"weighting.folds": 2}))
    )


@pytest.fixture(scope="module")
def paper():
    return fit_in_memory(prepare(TRAIN, method_settings("paper", {"trainer.max_epochs": 60})))


def page(model, train=TRAIN, test=None, **more):
    notes = ["<u>note</u> {{ 7 * 7 }}"]
    return Page(ModelReport(model, train, test, **more).page("<em>\udcff", notes).html())


def test_the_page_is_self_contained_and_users_text_stays_text(guided, recwarn):
    shown = page(guided, test=TEST)
    assert not shown.tags & {"script", "b", "i", "u", "em", "link"}
    assert {FEATURE, *CLASSES, "<em>?", "<u>note</u> {{ 7 * 7 }}"} <= set(shown.texts)
    plots = [
        ElementTree.fromstring(base64.b64decode(link.removeprefix("data:image/svg+xml;base64,")))
        for link in shown.links
    ]
    assert len(plots) == 8
    assert set(CLASSES) < set(plots[0].itertext())
    assert not any("script" in element.tag for plot in plots for element in plot.iter())
    assert not recwarn.list
    probabilities = guided.predict(TEST.features).predictive
    assert (
        shown.after("Accuracy") == f"{(CLASSES[probabilities.argmax(1)] == TEST.labels).mean():.1%}"
    )
    assert shown.after("Probability") == TEST.features.index[probabilities.max(1).argmin()]
    assert "45 test rows, which took no part" in shown.text


def test_without_test_rows_guided_shows_its_held_out_rows(guided):
    shown, held_out = page(guided), guided.held_out
    assert "cross-validated" in shown.text
    assert "ELBO is not what sets the weights" in shown.text
    assert shown.after("Log-loss") == f"{log_loss(held_out.labels, held_out.predictive):.3f}"
    assert shown.after("Probability") == TRAIN.features.index[held_out.predictive.max(1).argmin()]
    assert shown.after("q-value") == FEATURE
    order = [
        "How well it predicts",
        "On which samples",
        "Which features",
        "Methods",
        "Technical details",
    ]
    assert [text for text in shown.texts if text in order] == order
    assert shown.text.index("There is a signal") < shown.text.index("AUC")
    assert f"rpvbnn {__version__} (Python" in shown.text
    assert "2-fold cross-validation" in shown.text


def test_the_heat_map_shows_the_values_by_class(guided):
    rows = replace(TRAIN, features=scipy.sparse.csr_array(TRAIN.features.to_numpy()))
    *_, heat_map = ModelReport(guided, rows).page("", []).sections[2].cards
    axes = heat_map.plot.axes[0]
    names = [tick.get_text() for tick in axes.get_yticklabels()]
    values = TRAIN.features["a"].to_numpy()[np.argsort(TRAIN.labels, kind="stable")]
    drawn = axes.images[0].get_array()[names.index("a")]
    np.testing.assert_allclose(drawn, (values - values.mean()) / values.std(ddof=1))


def test_a_model_of_format_1_is_reported_without_effects():
    folder = Path(__file__).parents[1] / "release/0.1.0"
    table = pd.read_csv(folder / "table.csv")
    data = Dataset(table.drop(columns="kind"), table.kind.to_numpy(str))
    shown = page(load_model(folder / "guided/model")[0], data.take(np.arange(42)))
    assert {"The samples", "Top features", "Methods"} < set(shown.texts)
    assert "q-value" not in shown.texts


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
    shown = page(broken, test=TEST, test_predictive=np.full((45, 3), 1 / 3))
    assert "no better than the majority rate" in shown.text
    assert "diverged and have no weight: 1" in shown.text


def test_one_member_and_no_rows():
    lone = fit_in_memory(prepare(TRAIN, method_settings("vbnn", {"trainer.max_epochs": 1})))
    shown = page(lone, train=None)
    assert "6 (the only one tried)" in shown.text
    assert "Too few networks" in shown.text
    assert "ROC" not in shown.texts
    assert dimension_png(lone).startswith(b"\x89PNG")
