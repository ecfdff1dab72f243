"""`find_root_causes` and the reading of a user's files."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from reprobook.errors import InputError
from reprobook.papers.root_cause import find_root_causes
from reprobook.papers.root_cause.own_data import read_own_data, write_findings

EDGES = [("x", "w"), ("x", "y"), ("y", "z")]
PLANTED = {(10, "y", "measurement"), (20, "y", "mechanistic"), (30, "w", "uncertain")}


def planted_table(error=4.0):
    x, *noise = np.random.default_rng(0).normal(size=(4, 500)) * [[1], [0.15], [0.15], [0.15]]
    y = 0.8 * x + noise[0]
    y[20] += 4
    table = pd.DataFrame({"x": x, "w": -x + noise[1], "y": y, "z": 1.2 * y + noise[2]})
    table.loc[10, "y"] += error
    table.loc[30, "w"] += 4
    return table


def cells(findings):
    return set(findings.iloc[:, [0, 1, 3]].itertuples(index=False, name=None))


@pytest.fixture
def files(tmp_path):
    table = planted_table()
    table.insert(0, "id", [f"unit {i}" for i in range(500)])
    table.to_csv(tmp_path / "table.csv", index=False)
    (tmp_path / "graph.txt").write_text("".join(f"{a} -> {b}\n" for a, b in EDGES))
    return str(tmp_path / "table.csv"), str(tmp_path / "graph.txt")


@pytest.mark.parametrize("error", [4.0, 9999.0, -1e30])
def test_planted_anomalies_are_found_typed_and_repaired(error):
    table = planted_table(error).assign(note="kept")
    before = table.copy()
    diagnosis = find_root_causes(table, EDGES)
    assert cells(diagnosis.findings.head(3)) == PLANTED
    assert len(diagnosis.findings) <= 5
    assert diagnosis.repaired.y[10] == pytest.approx(planted_table(0).y[10], abs=0.25)
    assert_frame_equal(diagnosis.repaired.drop(index=10), table.drop(index=10))
    assert_frame_equal(table, before)
    top = diagnosis.findings.set_index("row").loc[[10, 20, 30]]
    assert top.confidence.gt(3).tolist() == [True, True, False]
    assert top.repaired.notna().tolist() == [True, False, False]
    assert diagnosis.scores.loc[[10, 20, 30]].idxmax(axis=1).tolist() == ["y", "y", "w"]


def test_units_change_no_flag_and_no_score():
    table = planted_table()
    plain = find_root_causes(table, EDGES)
    rescaled = find_root_causes(table * [1e-6, 3, 1e8, 0.01] + [0, 50, -1e9, 2], EDGES)
    assert cells(rescaled.findings) == cells(plain.findings)
    assert_allclose(rescaled.scores, plain.scores, rtol=1e-3, atol=1e-3)


def test_an_array_is_addressed_by_column_number():
    findings = find_root_causes(planted_table().to_numpy(), [(0, 1), (0, 2), (2, 3)]).findings
    assert cells(findings.head(3)) == {(row, "xwyz".index(c), kind) for row, c, kind in PLANTED}


def test_a_table_without_anomalies_gives_empty_findings():
    x, noise = np.random.default_rng(0).random((2, 200))
    table = pd.DataFrame({"x": x, "y": x + noise})
    diagnosis = find_root_causes(table, [("x", "y")])
    assert diagnosis.findings.shape == (0, 7)
    assert_frame_equal(diagnosis.repaired, table)


@pytest.mark.parametrize(
    ("change", "edges", "message"),
    [
        (lambda t: t.assign(y=t.y.mask(t.index == 7)), EDGES, "'y' .* NaN in row 7"),
        (lambda t: t.assign(y=np.inf), EDGES, "'y' .* infinite"),
        (lambda t: t.assign(y="a"), EDGES, "'y' must hold real numbers"),
        (lambda t: t.assign(y=1.0), EDGES, "'y' is constant"),
        (lambda t: t.head(49), EDGES, "too few rows: 49"),
        (lambda t: t.head(55), [("x", "z"), ("w", "z"), ("y", "z")], "needs 60"),
        (lambda t: t.rename(columns={"w": "y"}), EDGES[1:], "Two columns are called 'y'"),
        (lambda t: t.to_numpy()[0], [(0, 1)], r"table must have shape \[n, d\]"),
        (lambda t: t.to_numpy() * np.nan, [(0, 1)], r"table\[0, 0\] is NaN"),
        (lambda t: t.to_numpy(), [(0, 4)], "Unknown column 4"),
        (lambda t: t, [*EDGES, ("z", "x")], "cycle: x -> y -> z -> x"),
        (lambda t: t, [("x", "x")], "cycle: x -> x"),
        (lambda t: t, [("x", "Y")], "Unknown column 'Y'. Did you mean 'y'"),
        (lambda t: t, [], "edges is empty"),
        (lambda t: t, ["xy"], "pairs"),
        (lambda t: t, "graph.txt", "edges must be a list"),
    ],
)
def test_bad_input_is_refused_by_name(change, edges, message):
    with pytest.raises(InputError, match=message):
        find_root_causes(change(planted_table()), edges)


def test_findings_name_the_lines_of_the_file(files, tmp_path):
    target = str(tmp_path / "new" / "found.csv")
    write_findings(find_root_causes(*read_own_data(*files, findings=target)), target)
    written = pd.read_csv(target)
    assert list(written) == ["line", "column", "value", "type", "score", "confidence", "repaired"]
    assert cells(written.head(3)) == {(row + 2, column, kind) for row, column, kind in PLANTED}


def test_an_ambiguous_extra_column_is_left_alone_and_decimal_settles_a_needed_one(files):
    table = planted_table().assign(code=[f"1,{i + 100}" for i in range(500)])
    table.to_csv(files[0], sep="\t", index=False)
    assert_allclose(read_own_data(*files)[0].y, table.y)
    Path(files[1]).write_text("code -> count\n")
    table[["code"]].assign(count=range(500)).to_csv(files[0], sep="\t", index=False)
    assert read_own_data(*files, decimal=",")[0].code.iloc[0] == 1.1
    assert read_own_data(*files, decimal=".")[0].code.iloc[0] == 1100


def test_incomplete_or_harmful_requests_are_refused(files, tmp_path):
    table, graph = files
    (tmp_path / "link.csv").symlink_to(table)
    assert read_own_data("", "") is None
    for arguments, findings, message in [
        ((table, ""), "", "without graph"),
        (("", graph), "", "without table"),
        (("", ""), "out.csv", "findings needs your files"),
        ((table + ".gone", graph), "", "table.csv.gone"),
        (files, graph, "overwrite"),
        (files, str(tmp_path / "link.csv"), "overwrite"),
        (files, str(tmp_path), "must name a file"),
        (files, table + "/out.csv", "not a writable folder"),
    ]:
        with pytest.raises(InputError, match=message):
            read_own_data(*arguments, findings=findings)


def run_chapter(out, **parameters):
    options = [part for name, value in parameters.items() for part in ("-p", name, str(value))]
    command = [Path(sys.executable).with_name("reprobook"), "run", "root_cause", "--out", out]
    return subprocess.run(
        [*command, "--profile", "smoke", "--jobs", "1", *options],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[3],
    )


@pytest.mark.slow
def test_the_command_analyses_a_users_files(files, tmp_path):
    odd = r"$\frac{y$ <b>*"  # neither mathematics, HTML nor Markdown
    table = pd.read_csv(files[0]).rename(columns={"y": odd})
    table.to_csv(files[0], sep=";", decimal=",", index=False)
    Path(files[1]).write_text(f"parent,child\nx,w\nx,{odd}\n{odd},z\n")
    found = tmp_path / "found.csv"
    result = run_chapter(tmp_path, table=files[0], graph=files[1], decimal=",", findings=found)
    assert result.returncode == 0, result.stderr
    expected = find_root_causes(planted_table(), EDGES).findings  # at full quality
    written = pd.read_csv(found)
    assert_allclose(written.score, expected.score, rtol=1e-4)
    assert cells(written) == {(r + 2, c.replace("y", odd), kind) for r, c, kind in cells(expected)}
    notebook = json.loads((tmp_path / "root_cause.ipynb").read_text())
    outputs = [output for cell in notebook["cells"] for output in cell.get("outputs", [])]
    page = "".join("".join(o.get("data", {}).get("text/markdown", "")) for o in outputs)
    assert f"{written.score[0]:.2f}" in page
    assert "<b>" not in page.replace(r"\<b", "")


@pytest.mark.slow
def test_the_command_exits_2_on_a_cycle(files, tmp_path):
    Path(files[1]).write_text("x -> y\ny -> x\n")
    result = run_chapter(tmp_path, table=files[0], graph=files[1])
    assert result.returncode == 2
    assert "cycle: x -> y -> x" in result.stderr
