"""Independent trials, run in parallel and cached one by one so that a killed run resumes."""

import copy
import os
import platform
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import joblib
from threadpoolctl import threadpool_limits

from reprobook.errors import InputError
from reprobook.evidence import store
from reprobook.evidence.environment import NUMERICAL_PACKAGES, versions
from reprobook.evidence.fingerprint import Fingerprinter

Case = Mapping[str, Any]


@dataclass(frozen=True)
class Batch:
    results: list[Any]
    cached: int
    seconds_saved: float  # the wall time that the cached trials would have added


def default_jobs() -> int:
    """`$REPROBOOK_JOBS`, or the number of cores."""
    text = os.environ.get("REPROBOOK_JOBS") or str(joblib.cpu_count())
    if not text.isdecimal() or int(text) < 1:
        raise InputError(f"REPROBOOK_JOBS must be a whole number of at least 1, not {text!r}.")
    return int(text)


def run_trials(function: Callable[..., Any], cases: Iterable[Case], jobs: int) -> Batch:
    """`function(**case)` for every case, in order, computing only those not in the cache."""
    cases = list(cases)
    fingerprint = Fingerprinter()
    code = fingerprint([platform.python_version(), versions(NUMERICAL_PACKAGES), function])
    keys = [fingerprint([code, dict(sorted(case.items()))]) for case in cases]
    entries = {key: packed for key in keys if (packed := store.load(key))}
    found = set(entries)
    missing = {key: case for key, case in zip(keys, cases, strict=True) if key not in found}
    for key, packed in _compute(function, missing, jobs):
        store.save(key, packed)
        entries[key] = packed
    # Fresh results are unpacked too, so that they cannot differ from cached ones.
    unpacked = [store.unpack(entries[key]) for key in keys]
    saved = {key: seconds for key, (_, seconds) in zip(keys, unpacked, strict=True) if key in found}
    return Batch(
        results=[result for result, _ in unpacked],
        cached=sum(key in found for key in keys),
        seconds_saved=sum(saved.values()) / max(1, min(jobs, len(entries))),
    )


def _compute(
    function: Callable[..., Any], cases: Mapping[str, Case], jobs: int
) -> Iterator[tuple[str, bytes]]:
    if jobs == 1 or len(cases) <= 1:
        with _one_thread():
            for key, case in cases.items():
                yield _trial(key, function, case)
        return
    with joblib.parallel_config(
        "loky", inner_max_num_threads=1, initializer=_exit_with, initargs=(os.getpid(),)
    ):
        pool = joblib.Parallel(jobs, return_as="generator_unordered", max_nbytes=None)
        yield from pool(joblib.delayed(_trial)(key, function, case) for key, case in cases.items())


def _trial(key: str, function: Callable[..., Any], case: Case) -> tuple[str, bytes]:
    arguments = copy.deepcopy(dict(case))  # no trial sees what another did to a shared argument
    start = time.perf_counter()
    result = function(**arguments)
    return key, store.pack(result, time.perf_counter() - start)


@contextmanager
def _one_thread() -> Iterator[None]:
    """Compute as a worker does: a sum split over threads rounds differently."""
    torch = sys.modules.get("torch")
    threads = torch.get_num_threads() if torch else 1
    with threadpool_limits(1):
        if torch:
            torch.set_num_threads(1)
        try:
            yield
        finally:
            if torch:
                torch.set_num_threads(threads)


def _exit_with(parent: int) -> None:
    """Make this worker end when `parent` does, even if that is killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
