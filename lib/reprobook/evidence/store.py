"""Trial results on disk. An entry is a checksum and an `.npz` archive; nothing is pickled."""

import hashlib
import io
import json
import sys
from typing import Any, NamedTuple

import numpy as np

from reprobook.errors import InputError
from reprobook.evidence.intervals import Interval
from reprobook.files import cache_folder, write_atomically

LAYOUT = 1  # part of every key, so that a change here never misreads an older entry


class Outcome(NamedTuple):
    result: Any
    seconds: float
    warnings: list[tuple[str, str]]  # the name of a built-in category, and the message


def save(key: str, packed: bytes) -> None:
    write_atomically(cache_folder() / "trials" / key, _checksum(key, packed) + packed)


def load(key: str) -> bytes | None:
    """The entry under `key`, or None if it is absent or damaged."""
    try:
        entry = (cache_folder() / "trials" / key).read_bytes()
    except OSError:
        return None
    checksum, packed = entry[:32], entry[32:]
    return packed if checksum == _checksum(key, packed) else None


def pack(outcome: Outcome) -> bytes:
    arrays: list[np.ndarray] = []
    outline = json.dumps(_encode(tuple(outcome), arrays)).encode()
    archive = io.BytesIO()
    np.savez(archive, *arrays, outline=np.frombuffer(outline, np.uint8))
    return archive.getvalue()


def unpack(packed: bytes) -> Outcome:
    with np.load(io.BytesIO(packed), allow_pickle=False) as archive:
        return Outcome(*_decode(json.loads(archive["outline"].tobytes()), archive))


def _checksum(key: str, packed: bytes) -> bytes:
    return hashlib.sha256(key.encode() + packed).digest()


def _encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """`value` as JSON: a scalar stays itself, and anything else becomes [kind, content]."""
    pandas = sys.modules.get("pandas")
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value) in (list, tuple):
        return [type(value).__name__, [_encode(item, arrays) for item in value]]
    if isinstance(value, dict):
        return ["dict", [_encode(item, arrays) for item in value.items()]]
    if isinstance(value, Interval):
        return ["interval", [float(value.estimate), float(value.low), float(value.high)]]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays.append(value)
        return ["array", f"arr_{len(arrays) - 1}"]
    if pandas and isinstance(value, pandas.DataFrame):
        dtypes = {name: str(dtype) for name, dtype in value.dtypes.items()}
        if "category" in dtypes.values():
            raise InputError("A trial's data frame cannot keep categories. Return them as text.")
        return ["frame", _encode([value.to_dict("tight"), dtypes], arrays)]
    raise InputError(
        f"A trial cannot return a {type(value).__name__}. Return numbers, strings, numeric arrays, "
        "data frames of numbers and text, or lists, tuples and dicts of them."
    )


def _decode(outline: Any, archive: Any) -> Any:
    if not isinstance(outline, list):
        return outline
    kind, content = outline
    if kind == "array":
        return archive[content]
    if kind == "interval":
        return Interval(*content)
    if kind == "frame":
        import pandas as pd

        cells, dtypes = _decode(content, archive)
        return pd.DataFrame.from_dict(cells, orient="tight").astype(dtypes)
    containers: dict[str, type] = {"list": list, "tuple": tuple, "dict": dict}
    return containers[kind](_decode(item, archive) for item in content)
