"""The run record: its format, its reader, and how two sets of metrics are compared.

Users keep these files, so a change of format needs a new `FORMAT` and a migration in `read_record`.
"""

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypedDict, get_args

from reprobook.errors import InputError
from reprobook.files import write_atomically

FORMAT = 1
Verdict = Literal["reproduced", "not-reproduced", "inconclusive", "out-of-reach"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


class Tolerance(TypedDict):
    rtol: float
    atol: float


class Metric(TypedDict):
    value: float
    interval: list[float] | None
    tolerance: Tolerance | None  # None for a timing, which is never compared


class Claim(TypedDict):
    id: str
    statement: str
    rule: str
    evidence: str
    paper: str
    scope: str
    verdict: Verdict | None  # None in the smoke profile


class Record(TypedDict):
    format: int
    chapter: str
    profile: str
    parameters: dict[str, Any]
    seconds: float
    environment: dict[str, Any]
    metrics: dict[str, Metric]
    claims: list[Claim]


def write_record(path: Path, record: Record) -> None:
    write_atomically(path, json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_record(path: Path) -> Record:
    """The record in `path`, or an `InputError` that says why the file is not one."""
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not a run record: it is not JSON ({error}).") from None
    if not isinstance(record, dict) or "format" not in record:
        raise InputError(f"{path} is not a run record. `reprobook run` writes one as SLUG.json.")
    if record["format"] != FORMAT:
        raise InputError(
            f"{path} has record format {record['format']!r}, and this reprobook reads format "
            f"{FORMAT}. Upgrade reprobook."
        )
    if fault := _first_fault(record):
        raise InputError(f"{path} is a damaged run record: {fault} is missing or malformed.")
    return record  # type: ignore[return-value]


def agrees(expected: Metric, actual: Metric) -> bool:
    """Whether the value and both ends of the interval are within `expected`'s tolerance."""
    tolerance = expected["tolerance"]
    if tolerance is None:
        return True
    wanted, found = _numbers(expected), _numbers(actual)
    return len(wanted) == len(found) and all(
        abs(a - b) <= tolerance["atol"] + tolerance["rtol"] * abs(a)
        for a, b in zip(wanted, found, strict=True)
    )


def differences(expected: Mapping[str, Metric], actual: Mapping[str, Metric]) -> list[str]:
    """One line for each metric that is missing, new, or outside its recorded tolerance."""
    lines = [f"{name}: missing" for name in expected if name not in actual]
    lines += [f"{name}: new" for name in actual if name not in expected]
    lines += [
        f"{name}: {format_metric(actual[name], 10)}, recorded {format_metric(metric, 10)}"
        for name, metric in expected.items()
        if name in actual and not agrees(metric, actual[name])
    ]
    return lines


def assert_same_results(expected: Record, actual: Record) -> int:
    """Fail unless the metrics and verdicts agree; return how many metrics were compared."""
    lines = differences(expected["metrics"], actual["metrics"]) + changed_verdicts(expected, actual)
    compared = sum(metric["tolerance"] is not None for metric in expected["metrics"].values())
    if lines or not compared:
        heading = f"{actual['chapter']} differs from its record:"
        raise AssertionError("\n  ".join([heading, *(lines or ["no metric was compared"])]))
    return compared


def changed_verdicts(before: Record, after: Record) -> list[str]:
    old, new = ({c["id"]: c["verdict"] for c in record["claims"]} for record in (before, after))
    return [
        f"{name}: {old.get(name, 'absent')} -> {new.get(name, 'absent')}"
        for name in old | new
        if old.get(name, "absent") != new.get(name, "absent")
    ]


def format_metric(metric: Metric, digits: int = 4) -> str:
    value, *ends = (f"{number:.{digits}g}" for number in _numbers(metric))
    return f"{value} [{', '.join(ends)}]" if ends else value


def format_duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.1f} min"


def tally(claims: Iterable[Claim]) -> str:
    """The verdict counts in words, such as "5 reproduced, 1 inconclusive"."""
    counts = Counter(claim["verdict"] for claim in claims)
    return ", ".join(f"{counts[v]} {v}" for v in VERDICTS if counts[v]) or "no verdicts"


def _numbers(metric: Metric) -> list[float]:
    return [metric["value"], *(metric["interval"] or [])]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _first_fault(record: dict[str, Any]) -> str | None:
    kinds = {"chapter": str, "profile": str, "parameters": dict, "environment": dict}
    for key, kind in {**kinds, "metrics": dict, "claims": list}.items():
        if not isinstance(record.get(key), kind):
            return repr(key)
    if not _is_number(record.get("seconds")):
        return "'seconds'"
    for name, metric in record["metrics"].items():
        try:
            tolerance = metric["tolerance"]
            bounds = [] if tolerance is None else [tolerance["rtol"], tolerance["atol"]]
            if not all(map(_is_number, _numbers(metric) + bounds)):
                return f"metric {name!r}"
        except (KeyError, TypeError):
            return f"metric {name!r}"
    for number, claim in enumerate(record["claims"], 1):
        match claim:
            case {"id": str(), "verdict": verdict} if verdict in (*VERDICTS, None):
                pass
            case _:
                return f"claim {number}"
    return None
