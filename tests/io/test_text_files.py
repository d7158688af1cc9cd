import csv
import gzip
import io
import re

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from rpvbnn.errors import InputError
from rpvbnn.io.cells import ABOVE
from rpvbnn.io.formats import text as text_format

nan = np.nan
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=80,
    suppress_health_check=list(HealthCheck),
)

SAVINGS = {
    "plain": lambda f: f.to_csv(),
    "tabs": lambda f: f.to_csv(sep="\t"),
    "pipes": lambda f: f.to_csv(sep="|"),
    "aligned": lambda f: f.rename_axis(None).to_string(),
    "decimal comma": lambda f: f.to_csv(sep=";").replace(".", ","),
    "quoted decimal comma": lambda f: f.to_csv(quoting=csv.QUOTE_ALL).replace(".", ","),
    "BOM": lambda f: f.to_csv().encode("utf-8-sig"),
    "UTF-16": lambda f: f.to_csv(sep="\t").encode("utf-16"),
    "UTF-16 without BOM": lambda f: f.to_csv().encode("utf-16-be"),
    "Latin-1": lambda f: f.to_csv().encode("latin-1"),
    "CRLF": lambda f: f.to_csv(lineterminator="\r\n"),
    "CR": lambda f: f.to_csv(lineterminator="\r"),
    "doubled line ends": lambda f: f.to_csv(lineterminator="\r\r\n"),
    "gzip": lambda f: gzip.compress(f.to_csv().encode()),
    "title": lambda f: "Study 7, second batch\n" + f.to_csv(),
    "padded title": lambda f: "Study 7;;;;;;\nRows;6;;;;;\n;;;;;;\n" + f.to_csv(sep=";"),
    "comments": lambda f: "# a, b, c, d, e, f, g, h\n# run 2\n" + f.to_csv() + "# end\n",
    "commented header": lambda f: "# made by a script\n#" + f.to_csv(),
    "separator hint": lambda f: "sep=;\n" + f.to_csv(sep=";"),
    "blank rows": lambda f: f.to_csv() + ",,,,\n\n \n",
    "footnote": lambda f: f.to_csv() + "\nValues are log ratios\n",
    "trailing separators": lambda f: f.to_csv(lineterminator="\n").replace("\n", ",\n"),
    "spaces": lambda f: f.to_csv().replace(",", " , "),
    "R's short header": lambda f: f.to_csv(sep="\t", index_label=False, na_rep="NA"),
    "R's write.table": lambda f: f.to_csv(
        sep=" ", index_label=False, na_rep="NA", quoting=csv.QUOTE_NONNUMERIC
    ),
    "R's header in a sheet": lambda f: f.to_csv(index_label=False).replace("\n", ",\n", 1),
    "blank corner": lambda f: f.to_csv(index_label=""),
    "row counter": lambda f: f.reset_index().to_csv(),
    "Excel's NA": lambda f: f.to_csv(na_rep="#N/A"),
    "dash for NA": lambda f: f.to_csv(na_rep="-"),
    "typographic minus": lambda f: f.to_csv().replace(",-", ",\N{MINUS SIGN}"),
    "Excel's dates": lambda f: f.to_csv().replace("SEPT2", "2-Sep").replace("MARCH1", "01-Mar"),
    "label case": lambda f: f.to_csv().replace("tumor", " TUMOR ", 1).replace("class", "Class "),
}


@pytest.mark.parametrize("genes_in_rows", [False, True])
@pytest.mark.parametrize("saving", SAVINGS)
def test_saved_forms_give_the_clean_table(read, clean, assert_clean, saving, genes_in_rows):
    table = read(
        SAVINGS[saving](clean.T.rename_axis("gene") if genes_in_rows else clean), label="class"
    )
    assert_clean(table)
    assert table.orientation == ("genes-in-rows" if genes_in_rows else "samples-in-rows")


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a;b\n1.234,5;-0,5\n2.000;1 000,25\n", {}, [[1234.5, -0.5], [2000, 1000.25]]),
        ('a,b\n"1,234.5",.5\n"2,000",+1E3\n', {}, [[1234.5, 0.5], [2000, 1000]]),
        ("a\tb\n1,234\t5\n7\t8\n", {"decimal": ","}, [[1.234, 5], [7, 8]]),
        ("a\tb\n1,234\t5\n7\t8\n", {"decimal": "."}, [[1234, 5], [7, 8]]),
        (
            "a,b\n-999,n.q.\n1.5,-inf\n",
            {"missing": [-999, "N.Q.", "-inf"]},
            [[nan, nan], [1.5, nan]],
        ),
        ("a,b\n1.5,None\n?,2\n", {}, [[1.5, nan], [nan, 2]]),
        ("a,b,c\n1.5,2,3\n4,5,6\n", {"drop": "B"}, [[1.5, 3], [4, 6]]),
        ("id,a\nx,1.5\ny,2\nTotal,3.5\n", {}, [[1.5], [2]]),
        ("id,a\nx,1.5\ny,2\nTotal,9\n", {}, [[1.5], [2], [9]]),
        ("1.5,,,\n3.5,4,5,6\n1,2,1,1\n", {}, [[1.5, nan, nan, nan], [3.5, 4, 5, 6], [1, 2, 1, 1]]),
        ("0,1,2\n0.5,1.5,7\n", {}, [[0.5, 1.5, 7]]),
        ("0,1,2\n0.5,1.5,7\n", {"header_row": 0}, [[0, 1, 2], [0.5, 1.5, 7]]),
        ("x,y\na,b\n1.5,2\n", {"header_row": 2}, [[1.5, 2]]),
        ("# a b\n1.5 2\n3 4\n", {"drop": "a"}, [[2], [4]]),
        ("# a,b\n1.5,2\n3,4\n", {"drop": "a"}, [[2], [4]]),
        ("# Run 1, day 2\na,b\n1.5,2\n", {}, [[1.5, 2]]),
        ("a:b\n1.5:2\n", {"separator": ":"}, [[1.5, 2]]),
    ],
)
def test_numbers(read, text, options, expected):
    assert_array_equal(read(text, **options).features, expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\tb\n7\t8\n5\t1,234\n", r"Row 3, column 2 holds '1,234'.*--decimal"),
        ("a;b\n87;1.234\n560;12\n", "'1.234'.*--decimal ',' for thousands"),
        ("id\ta\n1.5\t7\n" + "".join(f"s\t8,1{at}\n" for at in range(10, 30)), "'8,110'"),
        ("id,a\nv,12\nw,40\nx,low\ny,low\nz,low\n", "'low'.*--missing"),
        ("id,a,b\nx,1,2\ny,3,low\nz,4,5\n", r"Row 3, column 3 \(sample 'y', feature 'b'\).*'low'"),
        ("gene,x,y,z\na,1,2,1\nb,3,1_0,5\nc,1,1,1\n", r"Row 3, column 3 \(sample 'y', feature 'b'"),
        ("id,a\nx,1.5\ny,low\nz,low\n", "'low'.*--missing"),
        ("id,a\nx,1.5 mg\ny,2 mg\nz,3.1 mg\n", "'1.5 mg', where a number"),
        ("a;b;c\n1.5;2.5;1,5\n3.5;4.5;2\n", "'1,5'.*--decimal"),
        ("a,b\n1.5,-Inf\n2,3\n", "Row 2, column 2.*infinite.*--missing"),
        ("a,b\n1.5,1e999\n2,3\n", "infinite"),
        ("a,b,c\n1,2,3\n4,5,6\n7,8", "Row 4 has 2 cells, but row 1 has 3"),
        ("a,b,c\n1,2,3\n4,5,5,6\n", "Row 3 has 4 cells, but row 1 has 3"),
        ("a,b\n1.5,2,3\n4.5,5,6\n", "Row 2 has 3 cells, but row 1 has 2"),
        ("1,2\n3,4,5\n6,7,8\n", "Row 1 has 2 cells, but row 2 has 3"),
        ('a,b\n"x,1\ny,2\n', "Row 2 has a quote"),
        ("a,b\n1,2\n3,4\0\n1,2\n3,4\n", "Row 3 holds a NUL"),
        ("a,b\n", "no data rows"),
        (",,\n,,\n", "only empty cells"),
        ("\ufeff", "empty"),
        ("", "empty"),
    ],
)
def test_what_is_wrong_is_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_another_encoding_can_be_named(read):
    table = read("id,ген\ns1,1.5\n".encode("cp1251"), encoding="cp1251")
    assert list(table.features) == ["ген"]


def test_a_geo_series_matrix(read):
    table = read(
        '!Series_title\t"A study"\n!Sample_title\t"a"\t"b"\n!series_matrix_table_begin\n'
        '"ID_REF"\t"GSM1"\t"GSM2"\n"1007_s_at"\t1.5\t2\n"117_at"\t3\tnull\n'
        "!series_matrix_table_end\n"
    )
    assert table.features.loc["GSM1"].to_dict() == {"1007_s_at": 1.5, "117_at": 3}


names = st.text("abcé µ,;\t\"'\n-", max_size=5).map(lambda text: f"n{text}z")
floats = st.floats().filter(lambda x: not abs(x) >= ABOVE) | st.integers(-2000, 2000).map(
    lambda n: n / 8
)


@seeded
@given(
    data=st.data(),
    separator=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"]),
    genes_in_rows=st.booleans(),
    chunk=st.sampled_from([200, 1 << 21]),
)
def test_what_the_csv_module_writes_is_read_back(
    read, monkeypatch, data, separator, decimal, line_end, quoting, encoding, genes_in_rows, chunk
):
    monkeypatch.setattr(text_format, "_CHUNK_BYTES", chunk)
    genes = data.draw(st.lists(names, min_size=2, max_size=6, unique=True))
    samples = data.draw(st.lists(names, min_size=2, max_size=6, unique=True))
    size = len(genes) * len(samples)
    numbers = np.reshape(
        data.draw(st.lists(floats, min_size=size, max_size=size)), (-1, len(genes))
    )
    numbers[0, 0] = 0.5  # settles the decimal mark
    numbers[1, 0] = 0.25
    rows = [["id", "class", *genes]] + [
        [sample, "ab"[at % 2], *(repr(x).replace(".", decimal) for x in row)]
        for at, (sample, row) in enumerate(zip(samples, numbers.tolist(), strict=True))
    ]
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows(zip(*rows, strict=True) if genes_in_rows else rows)

    table = read(file.getvalue().encode(encoding), label="class")
    assert (list(table.features), list(table.features.index)) == (genes, samples)
    assert_array_equal(table.features, numbers)
    assert "".join(table.labels) == "ababab"[: len(samples)]


cells = st.sampled_from(
    ["", "1", "2.5", "3,5", "a", "id", "class", "NA", "-", "#", '"', "inf", " "]
)


@settings(seeded, max_examples=200)
@given(
    rows=st.lists(st.lists(cells, min_size=1, max_size=4), min_size=1, max_size=5),
    options=st.sampled_from(
        [{}, {"label": "class"}, {"known": ["a", "1"]}, {"orientation": "genes-in-rows"}]
    ),
    square=st.booleans(),
)
def test_any_text_gives_a_table_or_a_message(read, rows, options, square):
    rows = [(row * 4)[: len(rows[0])] for row in rows] if square else rows
    text = "\n".join(";".join(row) for row in rows)
    try:
        message = str(read(text, **options).summary())
    except InputError as error:
        message = str(error)
    assert not re.search(r"np\.|Traceback", message)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_late_letter_settles_the_encoding(read, encoding):
    text = "id,a\n" + "".join(f"s{at},1.5\n" for at in range(25_000)) + "µ–é,2\n"
    assert read(text.encode(encoding), orientation="samples-in-rows").features.index[-1] == "µ–é"
