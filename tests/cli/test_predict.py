import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from rpvbnn import RPVBNNClassifier


def table(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out))


@pytest.fixture
def new(tumours):
    frame = tumours(20, seed=1)
    frame.to_csv("new.csv")
    return frame


def test_the_columns_are_the_estimators_answers(rpvbnn, fitted, new):
    predicted = table(rpvbnn("predict", fitted.model, "new.csv", "--alpha=0.02"))
    model = RPVBNNClassifier.load(fitted.model)
    assert list(predicted) == ["sample", "prediction", "p_normal", "p_tumour", "set", "uncertainty"]
    assert list(predicted["sample"]) == list(new.index)
    assert (predicted.prediction == new.diagnosis.to_numpy()).mean() >= 0.9
    np.testing.assert_allclose(predicted[["p_normal", "p_tumour"]], model.predict_proba(new))
    np.testing.assert_allclose(predicted.uncertainty, model.predict_uncertainty(new).total)
    sets = [list(model.classes_[kept]) for kept in model.predict_set(new, alpha=0.02)]
    assert list(predicted["set"].str.split("|")) == sets


def test_layout_changes_nothing(rpvbnn, fitted, new):
    expected = table(rpvbnn("predict", fitted.model, "new.csv"))
    features = new.drop(columns="diagnosis")
    new[new.columns[::-1]].assign(extra=1.5).to_csv("shuffled.csv", sep=";", decimal=",")
    features.T.to_csv("genes.tsv", sep="\t")
    features[:1].to_csv("one.csv")
    for name in ("shuffled.csv", "genes.tsv"):
        pd.testing.assert_frame_equal(table(rpvbnn("predict", fitted.model, name)), expected)
    pd.testing.assert_frame_equal(table(rpvbnn("predict", fitted.model, "one.csv")), expected[:1])


def test_missing_features(rpvbnn, refused, fitted, new):
    new.drop(columns="G7").to_csv("few.csv")
    result = rpvbnn("predict", fitted.model, "few.csv")
    assert len(table(result)) == 20
    (warning,) = (line for line in result.err.splitlines() if line.startswith("warning: "))
    assert "'G7'" in warning
    share = pd.read_csv(fitted.ranking).set_index("feature").importance["G7"]
    assert f"{share:.1%} of its importance" in warning
    new.drop(columns="TP53").to_csv("unseen.csv")
    new.assign(TP53=0).to_csv("zeros.csv")
    filled = rpvbnn("predict", fitted.model, "unseen.csv", "--absent=zero")
    assert filled.out == rpvbnn("predict", fitted.model, "zeros.csv").out
    assert filled.out != rpvbnn("predict", fitted.model, "unseen.csv").out
    new.add_prefix("probe").to_csv("other.csv")
    message = refused("predict", fitted.model, "other.csv")
    assert "'TP53'" in message
    assert "'probeTP53'" in message


def test_warns_of_another_scale_and_of_repeated_names(rpvbnn, fitted, new):
    features = new.drop(columns="diagnosis")
    assert "warning" not in rpvbnn("predict", fitted.model, "new.csv").err
    for other in features * 1000, features / 1000, features + 20:
        other.to_csv("other.csv")
        assert (
            "20 of 20 samples lie far outside" in rpvbnn("predict", fitted.model, "other.csv").err
        )
    features.rename(columns={"G2": "G1"}).to_csv("twice.csv")
    assert "warning: Repeated feature names" in rpvbnn("predict", fitted.model, "twice.csv").err


def test_scores_the_labels_if_named(rpvbnn, fitted, new):
    predicted = table(rpvbnn("predict", fitted.model, "new.csv"))
    labels = [None, "polyp", *predicted.prediction[2:].str.upper()]
    new.assign(diagnosis=labels).to_csv("new.csv")
    out = rpvbnn("predict", fitted.model, "new.csv", "--label=diagnosis", "--out=p/p.csv").out
    assert f"19 labelled samples: accuracy {18 / 19:.1%}" in out
    assert "'polyp'" in out
    pd.testing.assert_frame_equal(pd.read_csv("p/p.csv"), predicted)


def test_no_formula_and_numbers_stay_numbers(rpvbnn, tumours):
    frame = tumours().rename(columns={"TP53": "=TP53()"}, index={"S0": "@S0", "S1": "=1+1"})
    frame.assign(diagnosis=np.where(frame.diagnosis == "normal", -1, 1)).to_csv("t.csv")
    rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m", "--ranking=r.csv")
    predicted = table(rpvbnn("predict", "m", "t.csv", "--alpha=0.001"))
    assert list(predicted["sample"][:3]) == ["'@S0", "'=1+1", "S2"]
    assert list(predicted.prediction[:2]) == [-1, 1]
    assert set(predicted["set"]) == {"'-1|1"}
    assert pd.read_csv("r.csv").feature[0] == "'=TP53()"


def test_remembers_how_missing_values_were_spelt(rpvbnn, tumours, new):
    tumours().to_csv("t.csv")
    rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m", "--missing=-999")
    for name, spelling in (("coded.csv", "-999"), ("blank.csv", "")):
        new.assign(G1=new.G1.mask(new.G1 > 0)).to_csv(name, na_rep=spelling)
    assert rpvbnn("predict", "m", "coded.csv").out == rpvbnn("predict", "m", "blank.csv").out


def test_features_without_names_go_by_position(rpvbnn, refused, tumours, new):
    frame, x = tumours(), new.drop(columns="diagnosis")
    y = (frame.pop("diagnosis") == "tumour").to_numpy(int)
    scipy.io.savemat("t.mat", {"X": frame.to_numpy(), "Y": y[:, None]})
    assert rpvbnn("fit", "t.mat", "--out=m").status == 0
    expected = RPVBNNClassifier.load("m").predict_proba(x.to_numpy())[:, 1]
    np.savez("new.npz", X=x.to_numpy())
    x.to_csv("named.csv")
    numbered = x.set_axis([f"x{i + 1}" for i in range(15)], axis=1)
    numbered[numbered.columns[::-1]].to_csv("numbered.csv")
    for name in ("new.npz", "named.csv", "numbered.csv"):
        np.testing.assert_allclose(table(rpvbnn("predict", "m", name)).p_1, expected)
    assert "by position" in rpvbnn("predict", "m", "named.csv").err
    np.savez("short.npz", X=x.to_numpy()[:, 1:])
    assert "15" in refused("predict", "m", "short.npz")


def test_never_overwrites_an_input(refused, fitted, new):
    Path("link.csv").symlink_to("new.csv")
    for target in (Path("new.csv"), Path("link.csv"), fitted.model / "model.json"):
        before = target.read_bytes()
        assert "overwrite the input" in refused("predict", fitted.model, "new.csv", "--out", target)
        assert target.read_bytes() == before


def test_keeps_a_models_report(refused, fitted, new):
    report = fitted.model / "report.html"
    assert "belongs to the model" in refused("predict", fitted.model, "new.csv", "--out", report)
    assert report.read_text().startswith("<!")


def test_mistakes_take_one_line(refused, fitted, new):
    assert "not a saved model" in refused("predict", "new.csv", fitted.model)
    assert "absent.csv" in refused("predict", fitted.model, "absent.csv")
    assert "alpha" in refused("predict", fitted.model, "new.csv", "--alpha=10")
    assert "not a plain file" in refused("predict", fitted.model, "new.csv", "--out=.")
