import copy
import json
from pathlib import Path

import pytest

from reprobook import InputError
from reprobook.records import assert_same_results, differences, read_record, write_record

FORMAT_1 = Path(__file__).with_name("record_format_1.json")


def metric(value, interval=None, rtol=1e-3):
    return {"value": value, "interval": interval, "tolerance": {"rtol": rtol, "atol": 0.0}}


def test_a_format_1_record_opens_whole(tmp_path):
    record = read_record(FORMAT_1)
    assert record == json.loads(FORMAT_1.read_text())
    write_record(tmp_path / "again.json", record)
    assert read_record(tmp_path / "again.json") == record


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "format 2"),
        ({"seconds": None}, "'seconds'"),
        ({"metrics": []}, "'metrics'"),
        ({"metrics": {"m": 1.0}}, "metric 'm'"),
        ({"metrics": {"m": metric(float("nan"))}}, "metric 'm'"),
        ({"claims": [{"id": "C1", "verdict": "fine"}]}, "claim 1"),
    ],
)
def test_a_damaged_record_is_refused(tmp_path, change, message):
    path = tmp_path / "record.json"
    path.write_text(json.dumps(read_record(FORMAT_1) | change))
    with pytest.raises(InputError, match=message):
        read_record(path)


@pytest.mark.parametrize("content", [b"", b"[1]", b'{"cells": []}', b"\xff\x00\xfe", b'{"form'])
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "other").write_bytes(content)
    with pytest.raises(InputError, match="not a run record"):
        read_record(tmp_path / "other")


@pytest.mark.parametrize(
    ("actual", "agrees"),
    [
        (metric(1.0009, [0.5, 1.5]), True),
        (metric(1.0011, [0.5, 1.5]), False),
        (metric(1.0011, [0.5, 1.5], rtol=0.5), False),  # the recorded tolerance rules
        (metric(1.0, [0.5, 1.6]), False),
        (metric(1.0), False),
        (metric(float("nan"), [0.5, 1.5]), False),
    ],
)
def test_metrics_agree_only_within_the_recorded_tolerance(actual, agrees):
    assert (differences({"m": metric(1.0, [0.5, 1.5])}, {"m": actual}) == []) is agrees


def test_missing_and_new_metrics_are_differences():
    assert differences({"a": metric(1)}, {"b": metric(1)}) == ["a: missing", "b: new"]


def test_a_changed_verdict_or_an_empty_comparison_fails():
    record = read_record(FORMAT_1)
    assert assert_same_results(record, record) == 1
    changed = copy.deepcopy(record)
    changed["claims"][0]["verdict"] = "inconclusive"
    with pytest.raises(AssertionError, match="C1: reproduced -> inconclusive"):
        assert_same_results(record, changed)
    del record["metrics"]["mean"]
    with pytest.raises(AssertionError, match="no metric was compared"):
        assert_same_results(record, record)
