"""The Methods and the table of samples say what each fit did."""

import re

import numpy as np
import pandas as pd
import pytest

from rpvbnn.data.dataset import Dataset
from rpvbnn.methods.prose import FAMILY_TITLES
from rpvbnn.outcomes.base import Choices, Request, Scored
from rpvbnn.outcomes.survival.outcome import records
from rpvbnn.pipeline.fit import fit_in_memory, prepare
from rpvbnn.presets import method_settings
from rpvbnn.projections.families import LEARNT
from rpvbnn.projections.random import LAWS
from rpvbnn.report.methods_text import methods_section
from rpvbnn.report.sample_table import TRAINING, sample_table

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(48, 6))).add_prefix("m")
CLASSES = np.where(np.arange(48) < 18, "case", "control")
SMALL = {"trainer.max_epochs": 3, "averaging.refit_members": 2, "elbo.max_samples": 2}


def fitted(method, data, changes=(), choices=Choices()):
    return fit_in_memory(prepare(data, method_settings(method, SMALL | dict(changes)), choices))


def test_every_family_has_a_title():
    assert {*LAWS, *LEARNT} <= set(FAMILY_TITLES)


def test_a_guided_fit_of_survival_with_subjects_batches_and_gaps():
    frame = FRAME.assign(age=np.arange(48.0), sex=["F", "M", "M"] * 16)
    frame.loc[:2, ["m0", "m1"]] = np.nan
    frame["m2"] = ["<-3"] * 4 + list(frame.m2[4:])
    labels = records(np.arange(48) < 30, np.arange(1.0, 49))
    design = np.arange(48) // 2, np.array(["a", "b"])[np.arange(48) // 2 % 2]
    data = Dataset(frame, labels, *design, task="survival", label_name="months")
    changes = {"projection.families": ["linear_shrunk", "lasso"], "weighting.folds": 2}
    changes |= {"preprocess.covariates": ["age", "sex"], "preprocess.views": ["raw"]}
    model = fitted("guided", data, changes | {"preprocess.clip": 3.0})
    text = methods_section(model).lead
    for phrase in (
        "48 samples from 24 subjects in 2 batches",
        "30 events",
        "6 features, and as covariates age and sex",
        "Values beyond an assay's limits (4)",
        "Missing values (6, in 3 samples) were replaced by their feature's training mean.",
        "clipped at ±3 standard",
        "no hidden layer",
        "in up to 3 epochs",
        "temperature scaling",
        "2-fold cross-validation, stratified by event, with related samples kept together",
        "are not part of their method",
    ):
        assert phrase in text
    assert not re.search(r"_|member|pilot|Algorithm 1|logits|ranks", text)

    def about(rows):
        own = model.predict(frame[rows])
        scored = Scored.of(model.outcome, own.predictive, labels[rows])
        scored = model.outcome.at_times(scored, own, Request(times=(29, 12)))
        return methods_section(model, scored).lead, model.outcome.score_note(scored)

    text, note = about(np.arange(48) < 20)
    assert "Brier score at time 12 were" in text
    assert "decision curve" in text
    assert "An AUC at time 29 needs" in note
    assert not re.search("dynamic AUC|log-rank|decision curve", about(np.arange(48) >= 30)[0])

    grid = sample_table(model, {TRAINING: data}).grid
    table = pd.DataFrame(grid.rows, columns=grid.header).set_index("")
    assert list(table) == ["Training", "Training: a", "Training: b"]
    assert list(table.loc["Subjects"]) == ["24", "12", "12"]
    assert list(table.loc["Events"]) == ["30 (62%)", "16 (67%)", "14 (58%)"]
    assert list(table.loc["With a missing value"]) == ["3 (6%)", "2 (8%)", "1 (4%)"]
    assert table.Training["sex: F"] == "16 (33%)"
    assert table.Training["age, median (quartiles)"] == "23.5 (11.75 to 35.25)"
    assert table.Training["Median time to the event (months)"] == "24"
    assert table.Training["Median follow-up (months)"] == "39"


@pytest.mark.parametrize(
    ("method", "changes", "present", "absent"),
    [
        ("paper", {}, "follows Algorithm 1|ternary|No temperature", "clipped|cross-valid|adapted"),
        ("paper", {"weighting.name": "equal"}, "adapted from|weighted equally", "follows Alg"),
        ("evidence", {}, "adapted from|mixtures|learnt scale|clipped at ±4", "follows A|Conformal"),
        ("vbnn", {"preprocess.screen": 3}, "was a variational|3 features with", "Liu|average of"),
        ("deep_ensemble", {}, "deep ensemble|maximum likelihood", "Liu|Bayesian"),
    ],
)
def test_each_method_is_credited_with_what_it_did(method, changes, present, absent):
    model = fitted(method, Dataset(FRAME, CLASSES), changes, Choices("balanced"))
    text = methods_section(model).lead
    wanted = ["case (18), control (30)", "No value was missing", "The classes were weighted"]
    assert [phrase for phrase in [*wanted, *present.split("|")] if phrase not in text] == []
    assert not re.search(absent, text)
