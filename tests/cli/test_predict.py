import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

from rpvbnn import RPVBNNClassifier

pytestmark = pytest.mark.usefixtures("no_plots")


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
    assert list(predicted) == [
        "sample",
        "prediction",
        "p_normal",
        "p_tumour",
        "set",
        "uncertainty",
        "flag",
    ]
    assert predicted.flag.isna().all()
    assert list(predicted["sample"]) == list(new.index)
    assert (predicted.prediction == new.diagnosis.to_numpy()).mean() >= 0.9
    np.testing.assert_allclose(predicted[["p_normal", "p_tumour"]], model.predict_proba(new))
    np.testing.assert_allclose(predicted.uncertainty, model.predict_uncertainty(new).total)
    sets = [list(model.classes_[kept]) for kept in model.predict_set(new, alpha=0.02)]
    assert list(predicted["set"].str.split("|")) == sets


def test_says_when_the_lasso_does_clearly_better(rpvbnn, tumours):
    tumours().to_csv("t.csv")
    tumours(seed=1).to_csv("new.csv")
    blind = ["--method=paper", "--set=averaging.max_dim=1", "--set=projection.families=[ternary]"]
    rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m", *blind)
    out = rpvbnn("predict", "m", "new.csv", "--label=diagnosis", "--out=p.csv").out
    assert re.search(r"Lasso +AUC +1.000 +-0.\d+ \(-", out)
    assert "A simpler model does clearly better here (lasso)" in Path("p-report.html").read_text()


@pytest.mark.slow
def test_only_a_validation_imports_the_libraries_of_reports(fitted, new):
    code = (
        "import sys, rpvbnn.cli\n"
        "assert rpvbnn.cli.main(['predict', sys.argv[1], 'new.csv']) == 0\n"
        "assert not {'statsmodels', 'matplotlib'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, fitted.model], check=True)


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
        err = rpvbnn("predict", fitted.model, "other.csv").err
        assert err.count("as a whole lie outside the training range") == 1
    features.rename(columns={"G2": "G1"}).to_csv("twice.csv")
    assert "warning: Repeated feature names" in rpvbnn("predict", fitted.model, "twice.csv").err


def test_an_unusual_row_is_flagged_and_rules_out_nothing(rpvbnn, fitted, new):
    new.iloc[:3, :-1] *= np.array([[1000], [0], [np.nan]])
    new.to_csv("new.csv")
    result = rpvbnn("predict", fitted.model, "new.csv", "--label=diagnosis", "--report=r.html")
    predicted = table(result)
    assert predicted.flag.dropna().to_dict() == {0: "another scale or unit", 1: "empty", 2: "empty"}
    assert set(predicted["set"][:3]) == {"normal|tumour"} != set(predicted["set"][3:])
    assert "warning: 3 of 20 samples are unusual" in result.err
    assert re.search(r"S0</td>\s*<td>another scale or unit", Path("r.html").read_text())


def test_explanations_name_the_class_and_find_the_feature(rpvbnn, fitted, new):
    table(rpvbnn("predict", fitted.model, "new.csv", "--explain=e.csv"))
    shares = pd.read_csv("e.csv", index_col=["sample", "explains"])
    assert shares.index[0] == ("S0", "log-odds of tumour")
    assert ((shares.TP53 > 0).to_numpy() == (new.diagnosis == "tumour")).all()
    assert shares.abs().mean().idxmax() == "TP53"


def test_a_validation_report_replaces_only_its_like(rpvbnn, refused, fitted, new):
    command = ["predict", fitted.model, "new.csv", "--label=diagnosis", "--out=p.csv"]
    Path("p-report.html").write_text("mine")
    assert "--report" in refused(*command)
    assert not Path("p.csv").exists()
    Path("p-report.html").unlink()
    assert rpvbnn(*command).status == rpvbnn(*command).status == 0
    assert "predicts these samples better than chance" in Path("p-report.html").read_text()


@pytest.mark.parametrize("labels", [["tumour"] * 20, [0, 1] * 10, ["normal"] + [None] * 19])
def test_validation_on_labels_that_define_little(rpvbnn, fitted, new, labels):
    new.assign(diagnosis=labels).to_csv("new.csv")
    result = rpvbnn("predict", fitted.model, "new.csv", "--label=diagnosis", "--out=p.csv")
    assert re.search(r"\nAUC +n/a", result.out)
    assert "warning" not in result.err
    assert "better than chance" not in Path("p-report.html").read_text()


@pytest.mark.parametrize("method", ["guided", "paper"])
def test_a_model_of_format_1_predicts_and_reports(rpvbnn, method):
    folder = Path(__file__).parents[1] / "release/0.1.0"
    files = ["--out=p.csv", "--explain=e.csv"]
    result = rpvbnn(
        "predict", folder / method / "model", folder / "table.csv", "--label=kind", *files
    )
    assert result.status == 0, result.err
    released = pd.read_csv(folder / method / "predictions.csv").drop(columns="set")
    pd.testing.assert_frame_equal(pd.read_csv("p.csv")[released.columns], released, atol=1e-6)
    assert "keeps no lasso" in result.out
    assert "Coverage by class" in Path("p-report.html").read_text()


def test_scores_the_labels_if_named(rpvbnn, fitted, new):
    predicted = table(rpvbnn("predict", fitted.model, "new.csv"))
    labels = [None, "polyp", *predicted.prediction[2:].str.upper()]
    new.assign(diagnosis=labels).to_csv("new.csv")
    out = rpvbnn("predict", fitted.model, "new.csv", "--label=diagnosis", "--out=p/p.csv").out
    assert "19 labelled samples" in out
    assert re.search(rf"\nAccuracy +{18 / 19:.1%}", out)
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


@pytest.mark.parametrize("panel", [[], ["--panel=2"]])
def test_features_without_names_go_by_position(rpvbnn, refused, tumours, new, panel):
    frame, x = tumours(), new.drop(columns="diagnosis")
    y = (frame.pop("diagnosis") == "tumour").to_numpy(int)
    scipy.io.savemat("t.mat", {"X": frame.to_numpy(), "Y": y[:, None]})
    assert rpvbnn("fit", "t.mat", "--out=m", *panel).status == 0
    model = RPVBNNClassifier.load("m")
    expected = model.predict_proba(x.to_numpy())[:, 1]
    np.savez("new.npz", X=x.to_numpy())
    x.to_csv("named.csv")
    numbered = x.set_axis([f"x{i + 1}" for i in range(15)], axis=1)
    numbered.iloc[:, (model.panel_ or range(15))[::-1]].to_csv("numbered.csv")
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
    for flag, message in {
        "--at=5": "for survival",
        "--task=regression": "for classification",
        "--report=r.html": "needs samples with known outcomes",
        "--align --batch=diagnosis": "leave --batch out",
        "--out=p.csv --explain=p.csv": "both need",
    }.items():
        assert message in refused("predict", fitted.model, "new.csv", *flag.split())
    assert "not a plain file" in refused("predict", fitted.model, "new.csv", "--out=.")


@pytest.mark.parametrize("new_rows", [0, 30])
def test_training_samples_are_predicted_but_not_scored(rpvbnn, fitted, tumours, new_rows, no_plots):
    new = tumours(30, seed=5)[:new_rows].rename(index="N{}".format)
    pd.concat([tumours().rename(index="X{}".format)[::-1], new]).to_csv("new.csv")
    result = rpvbnn("predict", fitted.model, "new.csv", "--label=diagnosis", "--out=p.csv")
    assert f"60 of {60 + new_rows} samples took part in the model's fit" in result.err
    assert len(pd.read_csv("p.csv")) == 60 + new_rows
    assert ("On the 30 labelled samples" in result.out) == ("AUC" in result.out) == bool(new_rows)
    assert ("cannot validate" in Path("p-report.html").read_text()) == (not new_rows)


@pytest.mark.parametrize("gap", ["<LOD", ""])
def test_a_marker_that_controls_lack_is_read_alike_by_fit_and_predict(
    rpvbnn, tumours, gap, no_plots
):
    for name, frame in (("t.csv", tumours()), ("new.csv", tumours(seed=1))):
        frame.assign(TP53=frame.TP53.astype(str).where(frame.diagnosis == "tumour", gap)).to_csv(
            name
        )
    assert rpvbnn("fit", "t.csv", "--label=diagnosis", "--out=m").status == 0
    result = rpvbnn("predict", "m", "new.csv", "--label=diagnosis", "--out=p.csv")
    assert re.search(r"\nAUC +1.000", result.out)
    assert "warning" not in result.err
    pd.read_csv("new.csv").drop(columns="TP53").to_csv("less.csv", index=False)
    assert rpvbnn("predict", "m", "less.csv").out.count("lacks the main features") == 60
