import csv
import io
import math

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reprobook import InputError
from reprobook.data import read_table

PLAIN = "name,count,mass\nZoë,3,1234.5\nAnn Lee,40,-0.25\n"
VALUES = {"name": ["Zoë", "Ann Lee"], "count": [3, 40], "mass": [1234.5, -0.25]}
GERMAN = PLAIN.replace(",", ";").replace(".", ",")
HEADER, FIRST, SECOND = PLAIN.splitlines(keepends=True)
ROWS = "id,a,b\nr1,1,2\nr2,3,4\nr3,5,6\n"

FORMS = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "bars": PLAIN.replace(",", "|"),
    "aligned": ' name     count  mass\nZoë   3  1234.5\n"Ann Lee"  40   -0.25 \n',
    "markdown": "```\n|name|count|mass|\n|:--|--:|---|\n|Zoë|3|1234.5|\n|Ann Lee|40|-0.25|\n```\n",
    "short markdown rule": PLAIN.replace(",", "|").replace("mass\n", "mass\n-|:-:|-:\n"),
    "decimal commas": GERMAN,
    "quoted decimal commas": PLAIN.replace("1234.5", '"1234,5"').replace("-0.25", '"-0,25"'),
    "thousands commas": PLAIN.replace("1234.5", '"1,234.5"'),
    "thousands points": GERMAN.replace("1234", "1.234"),
    "thousands spaces": GERMAN.replace("1234", "1\u202f234"),
    "thousands apostrophes": PLAIN.replace("1234", "1'234"),
    "exponent": PLAIN.replace("1234.5", "1.2345E+03"),
    "typographic minus": PLAIN.replace("-", "−"),
    "full-width digits": PLAIN.replace("1234.5", "１２３４．５"),
    "utf-8 with a mark": PLAIN.encode("utf-8-sig"),
    "utf-16": PLAIN.encode("utf-16"),
    "utf-16 without a mark": PLAIN.encode("utf-16-be"),
    "utf-32": PLAIN.encode("utf-32"),
    "windows-1252": PLAIN.encode("cp1252"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "no final line end": PLAIN.rstrip(),
    "spaced quotes": '"name" , "count","mass" \n"Zoë", "3" ,"1234.5"\n "Ann Lee","40","-0.25"',
    "stray spaces": PLAIN.replace(",", " ,\u00a0"),
    "empty rows": f"\n{HEADER},,\n{FIRST}  \n{SECOND},,\n\n",
    "empty columns": "".join(f",{line.replace(',', ',,')}\n" for line in PLAIN.splitlines()),
    "trailing delimiters": PLAIN.replace("\n", ",\n"),
    "trailing delimiters on data": HEADER + (FIRST + SECOND).replace("\n", ",\n"),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Weights\n" + PLAIN,
    "padded title": "Weights, in g, 2026;;\n;;\n" + GERMAN,
    "title as wide as the table": "Weights, in g, draft\n\n" + PLAIN,
    "export details": "Exported,2026-01-05\nBy,Ann\n" + PLAIN,
    "comments": f'# one, two, three\n# say, "hi\n{HEADER}{FIRST}# a note\n{SECOND}#end\n',
    "commented header": "# made by NumPy\n# " + PLAIN,
    "joined files": f"\ufeff{HEADER}{FIRST}\ufeff{HEADER}{SECOND}",
}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


@pytest.mark.parametrize("numeric", [(), ("count", "mass")])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(read, form, numeric):
    frame = read(FORMS[form], numeric=numeric)
    assert frame.to_dict("list") == VALUES
    assert list(frame.dtypes[["count", "mass"]]) == ["int64", "float64"]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x\n1,5\n2,25\n", {"x": [1.5, 2.25]}),
        ("Title\n\nx\n1\n2\n", {"x": [1, 2]}),
        ("full name\nAnn Lee\nBo Roe\n", {"full name": ["Ann Lee", "Bo Roe"]}),
        ("T, K;p, Pa\n1,5;2,5\n", {"T, K": [1.5], "p, Pa": [2.5]}),
        ("a b\n1,5 2,5\n", {"a": [1.5], "b": [2.5]}),
        ('"n" "who"\n1 "Lee, A"\n2 "Roe, B"\n', {"n": [1, 2], "who": ["Lee, A", "Roe, B"]}),
        ("# a b\n1 2\n", {"a": [1], "b": [2]}),
        ("n,tags\n1,a;b\n2,c;d\n", {"n": [1, 2], "tags": ["a;b", "c;d"]}),
        ("n,tags\n1,2;3\n4,5;6\n", {"n": [1, 4], "tags": ["2;3", "5;6"]}),
        ("a,b\n1.234,2.345\n", {"a": [1.234], "b": [2.345]}),
        ("a;b\n1,234;0,5\n", {"a": [1.234], "b": [0.5]}),
        ("a;b\n1.234;0,5\n", {"a": [1234], "b": [0.5]}),
        ('a,b\n"1,234",0.5\n', {"a": [1234], "b": [0.5]}),
        ('a\n"1,234"\n"12,34,567"\n', {"a": [1234, 1234567]}),
        ("id,x\n007,0\n12,1\n", {"id": ["007", "12"], "x": [0, 1]}),
        ("id\n12345678901234567890\n", {"id": ["12345678901234567890"]}),
        ("id\n1234567890123456789\n", {"id": [1234567890123456789]}),
        ("land,x\nNA,1\nDE,2\n", {"land": ["NA", "DE"], "x": [1, 2]}),
        ("day,p\n31.01.2026,5%\n", {"day": ["31.01.2026"], "p": ["5%"]}),
        ("id,x\n#1,2\n#a,3\n", {"id": ["#1", "#a"], "x": [2, 3]}),
        ("#,x\n1,2\n", {"#": [1], "x": [2]}),
        (",x\na,2\nb,3\n", {"column 1": ["a", "b"], "x": [2, 3]}),
        ("land,2024,2025\nDE,1,2\n", {"land": ["DE"], "2024": [1], "2025": [2]}),
        ('x,s\n1,5" nail\n2,"Big" deal\n', {"x": [1, 2], "s": ['5" nail', '"Big" deal']}),
        ("# of items,b\n1,2\n", {"# of items": [1], "b": [2]}),
        ("# of items,b\nfew,x\n", {"# of items": ["few"], "b": ["x"]}),
        ("a,b\n1,2\n########\n3,4\n", {"a": [1, 3], "b": [2, 4]}),
        ("who,room\nAnn,hall\nBo,12\n", {"who": ["Ann", "Bo"], "room": ["hall", "12"]}),
        ("how,x\nmax,1\nmin,2\nsum,9\n", {"how": ["max", "min", "sum"], "x": [1, 2, 9]}),
    ],
)
def test_hard_cases(read, content, values):
    assert read(content).to_dict("list") == values


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('a,b\n1,2\n3,"1,234"\n', r"Line 3, column 'b': '1,234' is ambiguous.*decimal='\.'"),
        ("a;b\n1;1.234\n", r"'1\.234' is ambiguous"),
        ("a\tb\n1\t1.234\n", r"'1\.234' is ambiguous"),
        ('a,b\n"1,5",1.234\n', r"'1\.234' is ambiguous"),
        ("a;b;c\n1,5;1.5;1,234\n", "'1,234' is ambiguous"),
        ("a;b\n1;1,5\n2;2.5\n", r"Line 2.*'1,5' has a decimal comma, but '2\.5' on line 3"),
        ("a,b,c\n1,2,3\n4,5\n", "Line 3 .* only 2 of the 3 cells"),
        ("a,b\n1\n2\n3\n", "Line 2 .* only 1 of the 2 cells"),
        ("a,b\n1,2\n#3\n", "Line 3 .* only 1 of the 2 cells"),
        ("a,b\n1,2\n3,4,5\n", "Line 3 .* 3 cells, but the header on line 1 has 2"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "Line 2 .* 4 cells"),
        ("a,b\nA,1,5\n7,2,5\n8,3,5\n", "Line 2 .* 3 cells"),
        ("a,b\nx,y,z\nu,v,w\n", "Line 2 .* 3 cells"),
        ("a;b\n1,5;2,5\n3,5;4,5;7\n", "Line 3 .* 3 cells"),
        ('a,b\n1,"open\n2,x\n', "Line 2 opens a quote"),
        ('a,"b\n1,2\n', "Line 1 opens a quote"),
        ("a,b, a\n1,2,3\n", "Line 1 names two columns 'a'"),
        ("1,2\n3,4\n", "Line 1 .* Add a header"),
        ("Title\nx,1\ny,2\n", "Line 2 .* Add a header"),
        ("a,b\nkg,-\n1,2\n3,4\n", "Line 2 .* units or a second header"),
        ("k,x\na,1\nb,2\nTotal,3\n", "Line 4.* row of totals"),
        (ROWS + "Total,9,12\nMean,3,4\n", "Line 5.*'Total' marks a row of totals"),
        (ROWS + "Gesamtergebnis,9,12\n", "Line 5.* row of totals"),
        (ROWS + "Average,3,4\n", "Line 5.*'Average' marks a row of means"),
        (ROWS + "Max,5,6\nMean,3,4\n", "Line 6.* row of means"),
        ("k,x\na,0.1\nb,-0.3\nc,0.3\nMean,0.03\n", "Line 5.* row of means"),
        (ROWS + ",9,12\n", "Line 5 adds up the rows above"),
        (ROWS + "r4,7,8\nr5,2,1\nYhteensä,18,21\n", "Line 7 adds up the rows above"),
        ("time,v\nhh:mm,bar\n10:00,2\n10:01,3\n", "Line 2 .* units or a second header"),
        ("Plant 3, March\ntime,v\n10:00,2\n10:01,3\n", "Line 2 .* this one or line 1"),
        ("a,b\n1,2\n########,\n4,5\n", "Line 3 .* too wide for its column"),
        ("a\n1\n########\n4\n", "Line 3 .* too wide for its column"),
        ("a,b\n1,2\n# 3,4\n", "Line 3 .* comment or a data row"),
        ("a,b\nx,y\n# 12 High St,Ely\n", "Line 3 .* comment or a data row"),
        ("a,b\n", "no data rows"),
        ("sep=;\n", "no values"),
        (" \n", "empty"),
        (b"PK\x03\x04....", r"\.xlsx.*Save the sheet as CSV"),
        (bytes(range(256)), "binary"),
        ("a,b\n1,x\0\n", "Line 2 has the control character"),
        ("a\né\n".encode() + "é\n".encode("cp1252"), "Line 3 .* Save the file as UTF-8"),
    ],
)
def test_refusals_name_the_file_and_the_cause(read, content, message):
    with pytest.raises(InputError, match=r"table\.csv: .*" + message):
        read(content)


@pytest.mark.parametrize("value", ["", "NA", "inf", "1e999", "about 3", "3 kg", "(3)", "#DIV/0!"])
def test_numeric_columns_hold_finite_numbers(read, value):
    with pytest.raises(InputError, match="Line 4, column 'b'") as error:
        read(f"a,b\n1,2\n\n3,{value}\n", numeric=["a", "b"])
    assert (value or "empty") in str(error.value)


def test_numeric_columns_must_exist(read):
    with pytest.raises(InputError, match=r"Unknown column 'mas'\. Did you mean 'mass'"):
        read(PLAIN, numeric=["mas"])


def test_numeric_converts_codes_and_leaves_other_doubts_as_text(read):
    frame = read("id;a;b\n007;1,234;1,5\n012;2,345;2.5\n", numeric="id")
    assert frame.to_dict("list") == {"id": [7, 12], "a": ["1,234", "2,345"], "b": ["1,5", "2.5"]}


def test_numeric_helps_to_find_the_header(read):
    assert read("0,1\n5,6\n", numeric=["0", "1"]).to_dict("list") == {"0": [5], "1": [6]}
    assert read("By,Ann\na,b\n5,6\n", numeric=["a"]).to_dict("list") == {"a": [5], "b": [6]}


def test_numeric_finds_the_header_below_details_but_skips_no_data(read):
    frame = read("Site;North\nOperator;Bob\nLine;3\n\nt;v\n1;2,5\n2;3,5\n", numeric=["t", "v"])
    assert frame.to_dict("index") == {6: {"t": 1, "v": 2.5}, 7: {"t": 2, "v": 3.5}}
    assert list(read("# items,b\n1,2\n", numeric=["# items"])) == ["# items", "b"]
    with pytest.raises(InputError, match="Unknown column 't'"):
        read("tt,v\n1,2\nt,v\n3,4\n", numeric=["t", "v"])


@pytest.mark.parametrize(
    "content",
    [
        ROWS + "r4,9,12\n",
        ROWS + "r4,3,4\n",
        ROWS + "Average,3,40\n",
        "grade,n\nPoor,1\nGood,3\nAverage,2\n",
        "grade,n\nAverage,1\nGood,3\nPoor,2\nAverage,2\n",
        "x\n" + "".join(f"{2**power}\n" for power in range(20)),
        "x\n" + "1\n-1\n" * 10 + "0\n",
    ],
)
def test_rows_that_add_up_by_chance_are_data(read, content):
    assert len(read(content)) == content.count("\n") - 1


def test_a_row_of_dashes_is_a_rule_only_between_bars(read):
    assert read("| a | b |\n|-|-|\n| 1 | 2 |\n").to_dict("list") == {"a": [1], "b": [2]}
    assert read("a,b\n-,-\n1,2\n")["a"].isna().tolist() == [True, False]


def test_decimal_settles_a_doubt_and_is_enforced(read):
    assert read("a;b\n1,234;5\n", decimal=",")["a"].item() == 1.234
    assert read("a;b\n1,234;5\n", decimal=".")["a"].item() == 1234
    with pytest.raises(InputError, match=r"Line 2.*'1\.5' is not a number with decimal=','"):
        read("a;b\n1.5;5\n", decimal=",")
    with pytest.raises(InputError, match="decimal must be"):
        read(PLAIN, decimal="comma")


def test_gaps_become_missing_values(read):
    frame = read("x,s,none\n1.5,a,\nNA,,\n-inf,c,\n")
    assert frame.isna().sum().tolist() == [1, 1, 3]
    assert frame["x"].dropna().tolist() == [1.5, -math.inf]


def test_the_index_holds_line_numbers(read):
    frame = read('sep=,\r\nTitle\r\nx,s\r\n1,"two\r\n\r\nlines"\r\n\r\n2,b\r\n')
    assert frame["s"].to_dict() == {4: "two\n\nlines", 8: "b"}


def test_bad_paths(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: There is no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="cannot be read"):
        read_table(tmp_path)
    with pytest.raises(InputError, match="name of a file, not a DataFrame"):
        read_table(pd.DataFrame())


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(
            st.text("ab é€,;|\t\n\"'#1", max_size=8).map(lambda middle: f"x{middle}x"),
            st.integers(-(10**12), 10**12),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
        max_size=6,
    ),
    delimiter=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    title=st.sampled_from(["", "# note, more\n", "Results\n\n"]),
)
def test_round_trip(tmp_path_factory, rows, delimiter, decimal, encoding, line_end, quoting, title):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
    writer.writerow(["label", "count", "mass"])
    writer.writerows((s, n, f"{x:.17e}".replace(".", decimal)) for s, n, x in rows)
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_bytes((title + text.getvalue()).encode(encoding))
    assert list(read_table(path).itertuples(index=False, name=None)) == rows


@pytest.mark.parametrize(("name", "delimiter"), [("light_tunnel", ","), ("sachs", "\t")])
def test_real_tables_agree_with_pandas(real_data, name, delimiter):
    paths = [path for file, path in real_data(name).items() if "graph" not in file]
    assert paths
    for path in paths:
        expected = pd.read_csv(path, sep=delimiter)
        # Older versions of pandas may round the last bit differently.
        pd.testing.assert_frame_equal(
            read_table(path).reset_index(drop=True), expected, rtol=1e-15, atol=0
        )
