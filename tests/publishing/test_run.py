"""`reprobook run` and `compare`, and plain papermill, on real kernels."""

import json
from pathlib import Path

import nbformat
import pytest

from reprobook.publishing.stored import outputs, read_stored, result_of
from reprobook.records import read_record

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def test_a_run_writes_its_notebook_and_record_and_can_be_compared(published):
    before = published.chapter.published.read_bytes()
    label = "007\"\\n'); <b>é"
    arguments = ["-p", "shift", "-1e0", "-p", "label", label, "--out", "my runs"]
    done = published.reprobook("run", "toy", *arguments, MPLBACKEND="Agg")
    assert done.returncode == 0, done.stderr
    assert "The experiment" in done.stderr
    assert published.chapter.published.read_bytes() == before

    record = read_record(published.root / "my runs" / "toy.json")
    notebook = nbformat.read(published.root / "my runs" / "toy.ipynb", as_version=4)
    nbformat.validate(notebook)
    assert result_of(notebook).record == record
    assert record.keys() == read_record(ROOT / "tests" / "record_format_1.json").keys()
    assert record["parameters"]["label"] == label
    assert record["metrics"]["mean"]["value"] == pytest.approx(-1, abs=0.2)
    assert any("image/png" in output.get("data", {}) for output in outputs(notebook))
    assert "What we found" in next(outputs(notebook))["data"]["text/markdown"]

    report = published.reprobook("compare", "my runs/toy.json").stdout
    for part in [
        "shift: -1.0, published 1.0",
        "intervals apart",
        "C1: reproduced -> not-reproduced",
    ]:
        assert part in report


def test_a_failing_cell_is_named_and_the_partial_notebook_kept(project):
    earlier = project.root / "runs" / "toy.ipynb"
    earlier.parent.mkdir()
    earlier.write_text("an earlier run")
    done = project.reprobook("run", "toy", "-p", "broken", "true")
    assert done.returncode == 1
    assert "cell 7 (`assert not broken" in done.stderr
    assert "AssertionError: broken on purpose" in done.stderr
    assert "Traceback" not in done.stderr
    cells = read_stored(project.root / "runs" / "toy.partial.ipynb")["cells"]
    assert cells[6]["outputs"][0]["ename"] == "AssertionError"
    assert [bool(cell["execution_count"]) for cell in cells[5:]] == [True, True, False, False]
    assert earlier.read_text() == "an earlier run"


@pytest.mark.parametrize(
    ("line", "status"), [("def draw(seed, repeat):", 2), ("mean = mean_interval(draws)", 1)]
)
def test_refused_input_is_bad_usage_only_in_the_set_up_cell(project, line, status):
    project.edit(line, f"mean_interval([1])\n{line}")
    done = project.reprobook("run", "toy")
    assert done.returncode == status
    assert "needs at least 2 values" in done.stderr
    assert (project.root / "runs" / "toy.partial.ipynb").exists() == (status == 1)


def test_an_early_exit_is_no_success(project):
    project.edit('{mean:.2f}.")\n', '{mean:.2f}.")\nraise SystemExit\n')
    done = project.reprobook("run", "toy")
    assert done.returncode == 1
    assert "toy exited in cell 8" in done.stderr


def test_a_kernel_that_dies_is_reported(project):
    project.edit("import os\n", "import os; os._exit(9)\n")
    done = project.reprobook("run", "toy")
    assert done.returncode == 1
    assert "cell 3" in done.stderr
    assert "the kernel died" in done.stderr
    assert (project.root / "runs" / "toy.partial.ipynb").exists()


def test_two_runs_at_once_share_the_cache(project):
    runs = [project.start("reprobook", "run", "toy", "--out", out) for out in "ab"]
    assert [(run.communicate(), run.returncode)[1] for run in runs] == [0, 0]
    assert project.reprobook("run", "toy", "--out", "c").returncode == 0
    records = [read_record(project.root / out / "toy.json") for out in "abc"]
    assert len({json.dumps(record["metrics"]["mean"]) for record in records}) == 1
    assert records[2]["environment"]["trials"] == {"total": 4, "cached": 4}
    assert len(list((project.root / "cache" / "trials").iterdir())) == 4


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [("sheft", "2", "Did you mean 'shift'?"), ("broken", "false", "must be True or False")],
)
def test_plain_papermill_refuses_a_bad_parameter(published, name, value, message):
    done = published.call("papermill", "notebooks/toy.ipynb", "out.ipynb", "-p", name, value)
    assert done.returncode != 0
    assert message in done.stderr


def test_plain_papermill_runs_a_published_chapter_from_any_folder(project):
    notebook = ROOT / "notebooks" / "robust_mdp.ipynb"
    done = project.call("papermill", notebook, "out.ipynb", "-p", "profile", "smoke")
    assert done.returncode == 0, done.stderr
    record = result_of(read_stored(project.root / "out.ipynb")).record
    assert (record["chapter"], record["profile"]) == ("robust_mdp", "smoke")
