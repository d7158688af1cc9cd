import gzip
import sys
import warnings
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from rpvbnn.errors import InputError
from rpvbnn.io import ReadOptions, read_table
from rpvbnn.io.sources import open_files

FIXTURES = Path(__file__).parent / "fixtures"
NAN = np.nan
RNA = "id,TP53,MYC\nS1,1,2\nS2,3,4\nS3,5,6\n"
PROTEIN = "id,TP53,ALB\nS4,0.5,1.5\nS2,2.5,3.5\nS1,4.5,5.5\n"
LABELS = "id,status\nS1,a\nS2,b\nS3,a\nS4,b\n"
JOINED = [[1, 2, 4.5, 5.5], [3, 4, 2.5, 3.5], [5, 6, NAN, NAN], [NAN, NAN, 0.5, 1.5]]
BLOCKS = {"rna": ("rna:TP53", "MYC"), "protein": ("protein:TP53", "ALB")}


@pytest.fixture
def join(tmp_path):
    """Read two texts as the blocks rna and protein."""

    def join(rna=RNA, protein=PROTEIN, labels=LABELS, covariates=(), **flags):
        files = {"rna": tmp_path / "rna", "protein": tmp_path / "protein"}
        for path, text in zip(files.values(), (rna, protein), strict=True):
            path.write_text(text)
        if labels:
            flags["labels"] = tmp_path / "labels"
            flags["labels"].write_text(labels)
        return read_table(*open_files(files, flags), need_labels=True, covariates=covariates)

    return join


def with_column(text, name, *values):
    lines = zip(text.splitlines(), (name, *values), strict=True)
    return "".join(f"{line},{value}\n" for line, value in lines)


def check(table):
    assert table.blocks == BLOCKS
    assert_array_equal(table.features[[*BLOCKS["rna"], *BLOCKS["protein"]]], JOINED)
    assert table.labels.tolist() == list("abab")


def test_blocks_are_joined_by_id_and_no_sample_is_lost(join):
    check(table := join())
    assert table.features.index.tolist() == ["S1", "S2", "S3", "S4"]
    summary = table.summary()
    assert summary["missing_cells"] == 0
    assert [one["n_samples"] for one in summary["blocks"].values()] == [3, 3]


@pytest.mark.parametrize(
    ("ids", "labels"),
    [
        (("s4", "s2", "s1"), LABELS),
        (("S4.raw", "S2.raw", "S1.raw"), LABELS),
        # The labels file maps the ids, and the other block's S1 is somebody else.
        (("S1", "M8", "M9"), "id,ms_id,status\nS1,M9,a\nS2,M8,b\nS3,M7,a\nS4,S1,b\n"),
    ],
)
def test_ids_that_are_spelt_differently(join, ids, labels):
    rows = zip(ids, PROTEIN.splitlines()[1:], strict=True)
    check(join(protein="id,TP53,ALB\n" + "".join(f"{a}{b[2:]}\n" for a, b in rows), labels=labels))


def test_aliquots_of_one_sample_are_joined_but_not_two_tissues(join):
    rna = "id,G\nTCGA-A6-0001-01A-11R,1\nTCGA-A6-0002-01A-11R,2\n"
    protein = "id,P\nTCGA-A6-0002-11A-21,3\nTCGA-A6-0001-01A-21,4\n"
    table = join(rna, protein, "id,status\nTCGA-A6-0001,a\nTCGA-A6-0002,b\n")
    assert_array_equal(table.features, [[1, 4], [2, NAN], [NAN, 3]])


def test_labels_and_covariates_come_from_any_block_and_are_no_features(join):
    rna = with_column(with_column(RNA, "status", "a", "NA", "a"), "age", 50, 60, 70)
    protein = with_column(with_column(PROTEIN, "Status", "b", "b", "A"), "age", 80, "60.0", "")
    table = join(rna, protein, labels=None, label="status", covariates=["age"])
    check(table)
    assert table.features.shape[1] == 5
    assert table.features["age"].tolist() == [50, 60, 70, 80]


def test_a_covariate_can_name_its_block(join):
    table = join(covariates=["rna:TP53"])
    assert table.blocks == {"rna": ("MYC",), "protein": ("TP53", "ALB")}
    assert_array_equal(table.features["rna:TP53"], [1, 3, 5, NAN])


def test_the_ids_of_the_block_with_the_labels_show_how_another_lies(join):
    turned = "name,S1,S2,S3\nTP53,1,3,5\nMYC,2,4,6\n"
    table = join(turned, with_column(PROTEIN, "y", "b", "b", "a"), labels=None, label="y")
    assert_array_equal(table.features.loc[["S1", "S2", "S4"]], np.delete(JOINED, 2, axis=0))
    assert table.left_out["Samples without a label (1) were left out"] == ["S3"]


def test_patients_repeat_only_once_the_blocks_are_joined(join):
    rna = with_column(RNA, "patient_id", "p1", "p2", "p3")
    table = join(rna, with_column(PROTEIN, "patient_id", "p3", "p2", "p1"))
    check(table)
    assert table.groups.tolist() == ["p1", "p2", "p3", "p3"]


def test_a_flag_holds_for_one_block_or_for_all(join):
    table = join(missing=["protein=0.5", "1"], categorical=["MYC"], drop=["rna=TP53", "rna=S2"])
    assert table.blocks == {"rna": ("MYC",), "protein": ("TP53", "ALB")}
    features = table.features.sort_index()
    assert_array_equal(features["TP53"], [4.5, 2.5, NAN, NAN])
    assert features["MYC"].cat.codes.tolist() == [0, -1, 1, -1]
    check(join(protein="title\n" + PROTEIN.replace(",", "|"), header_row={"protein": 2}))
    check(join(protein=PROTEIN.replace(",", "!"), separator=["protein=!"]))


def test_files_without_ids_are_joined_in_order_only_on_request(join):
    files = {"rna": "y,A\na,1.5\nb,2.5\n", "protein": "B\n3.5\n4.5\n", "labels": None, "label": "y"}
    with pytest.raises(InputError, match=r"no sample ids to join.*--id-column none"):
        join(**files)
    assert_array_equal(join(**files, id_column="none").features, [[1.5, 3.5], [2.5, 4.5]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"protein": "id,P\nX1,1\nX2,2\n", "labels": LABELS + "X1,a\nX2,b\n"},
            "shares no sample ids.*rna has 'S1'.*protein has 'X1'",
        ),
        ({"protein": PROTEIN + "S2,1,1\n"}, "repeated in the block 'protein'.*'S2'"),
        ({"protein": PROTEIN + ",1,1\n"}, "Sample number 4 has no id"),
        (
            {
                "rna": with_column(RNA, "y", *"aba"),
                "protein": with_column(PROTEIN, "y", *"bbb"),
                "labels": None,
                "label": "y",
            },
            "'S1' has two values of 'y': 'a' with .*rna, and 'b' with .*protein",
        ),
        ({"labels": None, "label": "last"}, "--label 'last' is not in the file"),
        ({"missing": ["protien=0"]}, "--missing protien=0 names no block; there are 'rna'"),
        ({"drop": ["rna=ALB"]}, "--drop 'ALB' is not in the file"),
        ({"categorical": ["nothing"]}, "--categorical 'nothing' is not in the file"),
        ({"orientation": ["rna=up"]}, "--orientation must be"),
    ],
)
def test_what_cannot_be_joined_is_refused(join, changes, message):
    with pytest.raises(InputError, match=message):
        join(**changes)


@pytest.fixture(scope="module")
def h5mu(tmp_path_factory):
    def modality(numbers, ids, names, **obs):
        rows, columns = (pd.Index(x, dtype=object) for x in (ids, names))
        numbers = np.array(numbers, dtype=float)
        obs, var = pd.DataFrame(obs, index=rows), pd.DataFrame(index=columns)
        return anndata.AnnData(numbers, obs, var, layers={"twice": 2 * numbers})

    path = tmp_path_factory.mktemp("mudata") / "study.h5mu"
    rna = modality([[1, 2], [3, 4], [5, 6]], ["S1", "S2", "S3"], ["TP53", "MYC"], age=[5, 6, 7])
    numbers = [[0.5, 1.5], [2.5, 3.5], [4.5, 5.5]]
    protein = modality(numbers, ["S4", "S2", "S1"], ["TP53", "ALB"])
    with (
        warnings.catch_warnings(action="ignore"),  # about the shared name, and pandas' changes
        pd.option_context("future.infer_string", False),  # which not every anndata can write
    ):
        study = mudata.MuData({"rna": rna, "protein": protein})
        study.obs["status"] = pd.Series(list("abab"), ["S1", "S2", "S3", "S4"])
        study.write(path)
    return path


def test_mudata(h5mu, tmp_path):
    (packed := tmp_path / "packed").write_bytes(gzip.compress(h5mu.read_bytes()))
    check(table := read_table(packed, ReadOptions(label="status"), covariates=["age"]))
    assert_array_equal(table.features["age"], [5, 6, 7, NAN])
    layer = read_table(h5mu, ReadOptions(matrix="rna=twice")).features
    assert_array_equal(layer, np.multiply(JOINED, [2, 2, 1, 1]))
    assert read_table(h5mu, ReadOptions(matrix="protein")).blocks == {"protein": ("TP53", "ALB")}
    assert read_table({"genes": h5mu}, ReadOptions(sheet="genes=rna")).features.shape == (3, 2)
    with pytest.raises(InputError, match="holds the blocks 'rna', 'protein', and none is 'genes'"):
        read_table({"genes": h5mu})


def test_mudata_names_its_extra(h5mu, monkeypatch):
    monkeypatch.setitem(sys.modules, "mudata", None)
    with pytest.raises(InputError, match=r"rpvbnn\[mudata\]"):
        read_table(h5mu)


def test_a_multi_assay_experiment_is_joined_by_its_sample_map():
    options = ReadOptions(label="status", matrix="rna=tpm")
    table = read_table(FIXTURES / "multi_assay.rda", options, need_labels=True, covariates=["age"])
    assert table.blocks == {"rna": ("rna:TP53", "EGFR", "MYC"), "protein": ("protein:TP53", "ALB")}
    assert table.labels.to_dict() == {"P1": "case", "P2": "control", "P3": "case", "P4": "control"}
    expected = [
        [2, 2.5, 3, NAN, 3.5, 51],
        [0.5, 1, 1.5, 4.5, 5.5, 62],
        [3.5, 4, 4.5, NAN, NAN, NAN],
        [NAN, NAN, NAN, 0.5, 1.5, 44],
    ]
    assert_array_equal(table.features.sort_index(), expected)


def test_replicates_in_a_multi_assay_experiment():
    with pytest.raises(InputError, match=r"block 'dna'.*'P1'.*'d1', 'd1b', or --drop"):
        read_table(FIXTURES / "multi_assay.rds")
    table = read_table(FIXTURES / "multi_assay.rds", ReadOptions(drop=["d1"]))
    assert table.features.loc["P1", ["cg1", "cg2"]].tolist() == [3, 4]
