"""Digests of the project's own modules, each with everything of ours that it imports."""

import ast
import hashlib
import os
import sys
import time
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path

_STARTED = time.time_ns()


def source_digest(module: str) -> str | None:
    """A digest of the code behind `module`, or None if it is an installed third party's."""
    start = _locate(module)
    if start is None:
        return None
    found, waiting = {module: start}, [module]
    if start.name == "__init__.py":  # a package stands for every module in it
        for path in start.parent.rglob("*.py"):
            parts = path.relative_to(start.parent).with_suffix("").parts
            if parts[-1] != "__init__":
                waiting.append(".".join([module, *parts]))
                found[waiting[-1]] = path
    digests = set()
    while waiting:
        name = waiting.pop()
        digest, imports = _read(name, found[name], found[name].stat().st_mtime_ns)
        digests.add(digest)
        for imported in imports - found.keys():
            if location := _locate(imported):
                found[imported] = location
                waiting.append(imported)
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()


@cache
def _read(module: str, path: Path, modified: int) -> tuple[str, frozenset[str]]:
    """The digest of one file, without its comments and docstrings, and what it imports."""
    tree = ast.parse(path.read_bytes())
    package = module if path.name == "__init__.py" else module.rpartition(".")[0]
    imports = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                child = f"{parent}.{alias.name}"
                imports.add(child if _locate(child) else parent)
        elif isinstance(node, ast.Module | ast.FunctionDef | ast.ClassDef):
            node.body = node.body[ast.get_docstring(node) is not None :]
    digest = hashlib.sha256((module + ast.dump(tree)).encode())
    if path.with_suffix(".tsv").exists():  # a module's table, such as the data registry
        digest.update(path.with_suffix(".tsv").read_bytes())
    if _STARTED < modified <= time.time_ns():
        # This process may still run the file's old code, so no other may trust its results.
        digest.update(f"{os.getpid()} {_STARTED}".encode())
    return digest.hexdigest(), frozenset(imports)


def _locate(module: str) -> Path | None:
    """The file of one of our modules, found without importing it."""
    top, *rest = module.split(".")
    origin = _origin(top)
    if origin is None or not rest:
        return origin
    if origin.name != "__init__.py":
        return None
    base = origin.parent.joinpath(*rest)
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


@cache
def _origin(top: str) -> Path | None:
    """The file of a top-level module that is reprobook or the user's own."""
    if top in sys.stdlib_module_names:
        return None
    try:
        spec = find_spec(top)
    except (ImportError, ValueError):
        return None
    if spec is None or not (spec.origin or "").endswith(".py"):
        return None
    path = Path(str(spec.origin))
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return None if installed and top != "reprobook" else path
