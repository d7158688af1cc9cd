import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from openpyxl import Workbook, load_workbook
from openpyxl.cell import MergedCell

from rpvbnn.data.inputs import FeatureSchema
from rpvbnn.errors import InputError

ODF = "urn:oasis:names:tc:opendocument:xmlns"
NUMBERS = np.random.default_rng(1).normal(size=(12, 3)).round(2)


def with_column(name, values, at=0):
    frame = pd.DataFrame(NUMBERS, columns=list("abc"))
    frame.insert(at, name, values)
    return frame.assign(y=[0, 1] * 6).to_csv(index=False)


@pytest.mark.parametrize(
    ("name", "ids", "at"),
    [
        ("PatientID", [f"{7 * at % 12:03}" for at in range(12)], 2),
        ("Unnamed: 0", range(12), 0),
        ("Lfd", [3, 1, 2, *range(4, 13)], 0),
        ("Probe-Nr.", range(1000, 1120, 10), 0),
        ("tube", [f"T-{at}" for at in range(12)], 3),
        ("well", [f"{at}A" for at in range(12)], 0),
        ("sample", [f"1.{at}" for at in range(1, 13)], 0),
        ("id", [str(10**18 + at) for at in range(12)], 0),
    ],
)
def test_ids_are_kept_as_written_and_are_not_features(read, name, ids, at):
    table = read(with_column(name, ids, at), label="y")
    assert list(table.features.index) == list(map(str, ids))
    assert_array_equal(table.features, NUMBERS)
    assert any(name in note for note in table.notes)


def test_whole_numbers_that_could_be_ids_are_pointed_out(read):
    text = with_column("age", [50 + 7 * at % 12 * 2 for at in range(12)])
    table = read(text, label="y")
    assert "age" in table.features
    assert any("'age'" in note and "--id-column" in note for note in table.notes)
    assert "age" not in read(text, label="y", id_column="AGE").features


def test_an_inferred_id_column_can_be_kept(read):
    table = read(with_column("day", range(12)), label="y", id_column="none")
    assert list(table.features["day"]) == list(range(12))
    assert table.features.index[0] == "1"


def test_patient_ids_are_groups_or_are_left_out(read):
    text = "sample,patient_id,y,a\ns1,7,0,1.5\ns2,7,1,2\ns3,8,0,3\ns4,9,1,4\n"
    assert list(read(text, label="y").features) == ["a"]
    table = read(text, label="y", group="Patient_ID")
    assert (list(table.features), list(table.groups)) == (["a"], list("7789"))
    blank = text.replace(",8,", ",,").replace(",9,", ",-1,")
    groups = read(blank, label="y", group="patient_id", missing="-1", need_labels=True).groups
    assert list(groups.factorize()[0]) == [0, 0, 1, 2]
    with pytest.raises(InputError, match=r"--group 'patient' is not.*mean 'patient_id'"):
        read(text, group="patient")


def test_genes_in_rows_with_annotations(read):
    table = read(
        "Hugo_Symbol\tEntrez_Gene_Id\tremark\tP1\tP2\nTP53\t7157\tsuppressor\t1.5\t2\n"
        "MYC\t4609\t\t3\t4\nMYC\t4610\tagain\t5\t6\n\t1\tunknown\t7\t8\n"
    )
    assert table.features.loc["P2"].to_dict() == {"TP53": 2, "MYC": 4, "MYC.1": 6, "x4": 8}
    assert len(table.features) == 2


def test_numeric_names_on_both_sides(read):
    table = read("gene,101,102,103\nclass,0,1,0\n7157,1.5,2,3\n4609,4,5,6\n", label="class")
    assert table.features.loc["102"].to_dict() == {"7157": 2, "4609": 5}
    assert list(table.labels) == [0, 1, 0]


def test_a_header_of_sample_numbers_above_counts(read):
    rng = np.random.default_rng(0)
    counts = pd.DataFrame(
        rng.poisson(500, (30, 12)), [f"g{at}" for at in range(30)], 100 + rng.permutation(12)
    )
    table = read(counts.to_csv(index_label="transcript cluster"))
    assert_array_equal(table.features, counts.T)
    assert list(table.features.index) == list(map(str, counts.columns))


def test_a_tall_table_with_a_column_of_classes_has_samples_in_rows(read):
    rows = "".join(f"p{at},{at}.5,{at}.25,{at % 2}\n" for at in range(30))
    assert read("id,a,b,dx\n" + rows).orientation == "samples-in-rows"


def test_a_header_of_class_names_holds_the_labels(read):
    table = read("class,ALL,ALL,AML,AML\ng1,1,2,3,4\ng2,5,6,7,8\n", label="class")
    assert list(table.labels) == ["ALL", "ALL", "AML", "AML"]
    assert list(table.features["g2"]) == [5, 6, 7, 8]


def test_a_file_without_a_header(read):
    table = read("a,1.5,2\nb,3,4\na,5,6\n", label="1")
    assert (list(table.labels), list(table.features), table.named) == (
        list("aba"),
        ["x1", "x2"],
        False,
    )
    assert list(read("1.5,2,0\n3,4,1\n", label="last").labels) == [0, 1]
    with pytest.raises(InputError, match="3 unnamed features, but the model has 2"):
        read("0,1.5,2\n1,3,4\n1,5,6\n", known=["x1", "x2"])


def test_real_dates_are_not_taken_for_genes(read):
    days = [f"2020-09-{day:02}" for day in range(1, 11)]
    assert list(read(f"id,{','.join(days)}\ns1{',1.5' * 10}\n").features) == days


def test_codes_can_be_declared_categories(read):
    text = "id,stage,a\ns1,1,1.5\ns2,2,2\ns3,3b,3\ns4,1,4\n"
    with pytest.raises(InputError, match="--categorical"):
        read(text)
    schema = FeatureSchema.learn(read(text, categorical="stage").features)
    for stage, expected in ("2", [0, 1, 0, 7]), ("3b", [0, 0, 1, 7]):
        table = read(f"id,stage,a\nnew,{stage},7\n", known=schema.names)
        assert_array_equal(schema.encode(table.features), [expected])


def test_none_and_minus_can_be_levels(read):
    text = "id,drug,er\ns1,None,+\ns2,A,-\ns3,NA,-\n"
    schema = FeatureSchema.learn(read(text).features)
    assert schema.encoded_names == ("drug=A", "drug=None", "er=+", "er=-")
    table = read("id,drug,er\nnew,None,-\n", known=schema.names)
    assert_array_equal(schema.encode(table.features), [[0, 1, 0, 1]])


@pytest.mark.parametrize(
    ("text", "sample"),
    [
        ("id,sex,a,b\nnew,F,1,2\n", "new"),
        ("b,a,sex\n2,1,F\n", "1"),
        ("class,tube,b,extra,a,sex\ntumor,new,2,inf,1,F\n", "1"),
        ("class,id,b,a,sex\ntumor,new,2,1,F\n", "new"),
        ("gene,new\nsex,F\na,1\nb,2\n", "new"),
        (",new\nb,2\na,1\nsex,F\n", "new"),
        ("new\nb\t2\na\t1\nsex\tF\n", "new"),
        ("a,1\nb,2\nsex,F\n", "1"),
        ("sex,F\na,1\nb,2\n", "1"),
        ("probe,symbol,new\np1,a,1\np2,b,2\np3,sex,F\n", "new"),
        ("sex\ta\tb\nnew\tF\t1\t2\n", "new"),
    ],
)
def test_a_single_sample_is_read_by_the_models_features(read, text, sample):
    schema = FeatureSchema(("sex", "a", "b"), {"sex": ("F", "M")})
    features = read(text, known=schema.names).features
    assert list(features.index) == [sample]
    assert_array_equal(schema.encode(features), [[1, 0, 1, 2]])


def test_columns_that_the_model_does_not_use_cannot_fail(read):
    table = read("a,other\n1,1.5\n2,oops\n3,2.5\n4,7\n", known=["a"])
    assert list(table.features["a"]) == [1, 2, 3, 4]


@pytest.mark.parametrize(
    "units",
    [
        ",,mmol/L,%",
        "Units,,OD,MFI",
        "(text),(class),ng/mL,10^9/L",
        ",,fasting,at rest",
        ",,-,-",
        ",,mM,mM\n,,serum,urine",
    ],
)
def test_a_row_of_units_is_no_sample(read, units):
    text = f"sample,y,a,b\n{units}\ns1,0,1.5,2\ns2,1,2.5,4\n"
    for clue in {"label": "y"}, {"known": ["a", "b"]}:
        assert read(text, **clue).features[["a", "b"]].to_dict("index") == {
            "s1": {"a": 1.5, "b": 2},
            "s2": {"a": 2.5, "b": 4},
        }


@pytest.mark.parametrize("row", ["sex,M,M,F", "rs1,A/G,A/G,G/G"])
def test_a_first_row_of_text_features_is_no_units(read, row):
    table = read(f"gene,s1,s2,s3\n{row}\nTP53,1.5,2,3\nMYC,4,5,6\n")
    assert table.features.iloc[:, 0].tolist() == row.split(",")[1:]


@pytest.mark.parametrize(
    ("rows", "columns", "orientation"),
    [
        ("NMR-{:04}", ["Ala", "Gly", "ApoA1", "HDL_C", "Omega_3"], "samples-in-rows"),
        ("S{}", [f"bin{at}" for at in range(5)], "samples-in-rows"),
        ("OTU_{}", ["gut", "skin", "soil", "lake", "nose"], "genes-in-rows"),
        ("AT1G{:05}", ["wt1", "wt2", "wt3", "ko1", "ko2"], "genes-in-rows"),
    ],
)
def test_a_tall_table_is_turned_only_if_its_rows_are_not_samples(read, rows, columns, orientation):
    ids = pd.Index(map(rows.format, range(90)), name="id")
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 5)), ids, columns)
    assert read(frame.to_csv()).orientation == orientation


def test_the_features_are_the_side_that_differs_in_level(read):
    rng = np.random.default_rng(0)
    noise, columns = rng.normal(size=(90, 5)), ["Ala", "Gly", "Val", "Leu", "Ile"]
    accessions = pd.Index(map("PF{:05}".format, range(90)), name="id")
    genes = pd.DataFrame(noise + rng.normal(0, 4, (90, 1)), accessions, columns)
    assert read(genes.to_csv()).orientation == "genes-in-rows"
    codes = pd.Index([rng.bytes(5).hex() for _ in range(90)], name="id")
    people = pd.DataFrame(noise + 4 * np.arange(5), codes, columns)
    assert read(people.to_csv()).orientation == "samples-in-rows"


def merged(rows, *ranges):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in ranges:
        book.active.merge_cells(cells)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def merged_in_ods(rows, *ranges):
    sheet = load_workbook(io.BytesIO(merged(rows, *ranges))).active
    spans = {area.start_cell.coordinate: area.size for area in sheet.merged_cells.ranges}

    def cell(one):
        if isinstance(one, MergedCell):
            return "<table:covered-table-cell/>"
        size = spans.get(one.coordinate, {})
        about = "".join(f' table:number-{axis}-spanned="{n}"' for axis, n in size.items())
        if one.value is None:
            return "<table:table-cell/>"
        text = f"<text:p>{one.value}</text:p>"
        return f'<table:table-cell office:value-type="string"{about}>{text}</table:table-cell>'

    lines = "".join(
        f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in sheet
    )
    spaces = (f'xmlns:{n}="{ODF}:{n}:1.0"' for n in ("office", "table", "text"))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {' '.join(spaces)}><office:body><office:spreadsheet>"
            f'<table:table table:name="A">{lines}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return buffer.getvalue()


@pytest.mark.parametrize("merged", [merged, merged_in_ods])
def test_a_merged_cell_stands_for_all_that_it_covers(read, merged):
    x = [[1.5, 2, 7], [3, 4.5, 1], [5, 6, 2.5], [7, 8, 0.5]]
    ids, arms = ["s1", "s2", "s3", "s4"], ["drug", "drug", "sham", "sham"]
    down = [["Trial"], ["sample", "arm", "Lipids"], [None, None, "a", "b", "c"]]
    down += [[*start, *row] for *start, row in zip(ids, arms, x, strict=True)]
    down += [["Measured in the morning"]]
    across = [["arm", *arms], ["gene", *ids], *zip("abc", *x, strict=True)]
    for content in (
        merged(down, "A1:E1", "A2:A3", "B2:B3", "C2:E2", "B4:B5", "B6:B7", "A8:E8"),
        merged(across, "B1:C1", "D1:E1"),
    ):
        table = read(content, label="arm")
        assert table.labels.to_dict() == dict(zip(ids, arms, strict=True))
        assert table.features[["a", "b", "c"]].to_numpy().tolist() == x
