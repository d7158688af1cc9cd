import numpy as np
import pandas as pd
import pytest

N = 40
Y = np.arange(N) % 2
rng = np.random.default_rng(0)
BACKGROUNDS = {
    "normal": rng.normal(size=(N, 300)).round(2) + 3 * Y[:, None] * (np.arange(300) < 5),
    "counts": rng.poisson(rng.lognormal(3, 3, 300).clip(max=1e5), (N, 300)),
    "sparse": rng.poisson(30, (N, 300)) * (rng.random((N, 300)) < 0.2 + 0.7 * Y[:, None]),
    "genotypes": rng.binomial(2, 0.3, (N, 300)),
}


def warnings_on(read, background, **columns):
    frame = pd.DataFrame(BACKGROUNDS[background]).add_prefix("g").assign(**columns, y=Y)
    table = read(frame.set_axis([f"s{at}" for at in range(N)]).to_csv(), label="y")
    assert set(columns) <= set(table.features)
    return [note for note in table.notes if note.startswith("Warning")]


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize(
    "copy",
    [
        Y + 1,
        np.where(Y, "dead", "alive"),
        np.where(np.arange(N) < 4, np.nan, 0.5 - Y),
        Y * (1 + np.arange(N) % 3),
        np.where(np.arange(N) == 7, 1 - Y, Y),
    ],
    ids=["recoded", "text", "with gaps", "finer", "one slip"],
)
def test_the_label_under_another_name(read, background, copy):
    (warning,) = warnings_on(read, background, other=copy)
    assert "'y' under another name: 'other'." in warning


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("person", np.repeat(rng.integers(10**8, 10**9, N // 2), 2)),
        ("order", rng.permutation(N) + 1),
        ("LABID", rng.integers(10**4, 10**5, N)),
    ],
)
def test_an_id_among_the_features(read, background, name, numbers):
    (warning,) = warnings_on(read, background, **{name: numbers})
    assert f"ids, not measurements: {name!r}." in warning


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_markers_and_covariates_get_no_warning(read, background):
    covariates = {
        "age": rng.integers(20, 90, N),
        "lipid": rng.integers(90, 300, N),
        "sex": rng.choice(list("FM"), N),
    }
    assert not warnings_on(read, background, **covariates)
