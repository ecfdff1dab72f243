"""The cache key of a trial: a digest of its arguments, its data and the code that it runs.

A function from a notebook is followed into every global and closure that it reads. One from a
module of ours stands for that module's source. Neither line numbers nor comments count.
"""

import dis
import hashlib
import sys
from collections.abc import Iterator
from copyreg import dispatch_table
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from reprobook.errors import InputError
from reprobook.evidence.sources import source_digest


class Fingerprinter:
    """Digests values. One instance serves one batch of trials and reads shared data once."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[object, str]] = {}  # the object is held to keep its id taken
        self._open: list[int] = []
        self._cycles = 0

    def __call__(self, value: object) -> str:
        if value is None or type(value) in (bool, int, float, complex, str, bytes, range):
            return _hash(repr(value).encode())
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if id(value) in self._open:
            self._cycles += 1
            return f"cycle {len(self._open) - self._open.index(id(value))}"
        cycles = self._cycles
        self._open.append(id(value))
        parts = [type(value).__qualname__, *self._parts(value)]
        digest = _hash(" ".join(map(self, parts)).encode())
        self._open.pop()
        if cycles == self._cycles:  # a digest taken inside a cycle depends on where it began
            self._seen[id(value)] = value, digest
        return digest

    def _parts(self, value: Any) -> list[object]:
        torch = sys.modules.get("torch")
        if type(value) in (list, tuple):
            return list(value)
        if type(value) is dict:
            return list(value.items())
        if type(value) in (set, frozenset):
            return [*sorted(map(self, value))]
        if type(value) is np.ndarray or isinstance(value, np.generic):
            content = value.tolist() if value.dtype.hasobject else _hash(value.tobytes())
            return [str(value.dtype), value.shape, content]
        if torch and isinstance(value, torch.Tensor):
            content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return [str(value.dtype), tuple(value.shape), str(value.device), content]
        if isinstance(value, Path):
            return _path_parts(value)
        if isinstance(value, ModuleType):
            return [value.__name__, source_digest(value.__name__)]
        if isinstance(value, CodeType):
            return _code_parts(value)
        if isinstance(value, FunctionType | type):
            return _definition_parts(value)
        if isinstance(value, property):
            return [value.fget]
        if hasattr(value, "__wrapped__"):  # functools.cache, staticmethod and the like
            return [value.__wrapped__]
        return _pickled_parts(value)


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _path_parts(path: Path) -> list[object]:
    """A file counts by its name and content, and a folder by the files in it."""
    if path.is_dir():
        return [path.name, *sorted(path.iterdir())]
    if not path.exists():
        return [str(path)]
    with path.open("rb") as file:
        return [path.name, hashlib.file_digest(file, "sha256").hexdigest()]


def _code_parts(code: CodeType) -> list[object]:
    signature = code.co_argcount, code.co_kwonlyargcount, code.co_varnames, code.co_freevars
    return [code.co_code, code.co_consts, code.co_names, code.co_exceptiontable, signature]


def _definition_parts(value: FunctionType | type) -> list[object]:
    module = value.__module__ or ""
    parts: list[object] = [module, value.__qualname__]
    in_notebook = module == "__main__" or module not in sys.modules
    is_local = "<" in value.__qualname__  # a lambda, or defined in a function
    if not in_notebook:
        parts.append(source_digest(module))
    if isinstance(value, type):
        return parts + (_class_parts(value) if in_notebook or is_local else [])
    if in_notebook or is_local:
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        code = value.__code__
        if value.__doc__ and code.co_consts[:1] == (value.__doc__,):
            code = code.replace(co_consts=(None, *code.co_consts[1:]))
        parts += [code, value.__defaults__, value.__kwdefaults__, captured]
    if in_notebook:
        parts += _references(value.__code__, value.__globals__)
    return parts


def _class_parts(cls: type) -> list[object]:
    members = [
        (name, member)
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType) or not name.startswith(("__", "_abc_", "_field"))
    ]
    factories = [(f.name, f.default_factory) for f in fields(cls)] if is_dataclass(cls) else []
    return [cls.__bases__, members, factories]


def _references(code: CodeType, namespace: dict[str, Any]) -> Iterator[object]:
    """The globals that `code` reads and the modules that it imports, nested functions included."""
    for instruction in dis.get_instructions(code):
        name = instruction.argval
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME") and name in namespace:
            if isinstance(namespace[name], np.random.Generator):
                raise InputError(
                    f"A trial must not draw from the shared generator `{name}`: every worker "
                    "would repeat the same draws. Make one from the trial's seed."
                )
            yield name, namespace[name]
        elif instruction.opname == "IMPORT_NAME":
            yield name, source_digest(name)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _references(constant, namespace)


def _pickled_parts(value: Any) -> list[object]:
    """What pickle would store for `value`, which is also all that a worker would receive."""
    reducer = dispatch_table.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), reduced]
    return [list(part) if isinstance(part, Iterator) else part for part in reduced]
