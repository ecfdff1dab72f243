import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from reprobook import InputError
from reprobook.evidence.fingerprint import Fingerprinter

NOTEBOOK = """
from dataclasses import dataclass
from functools import partial
import numpy as np

SCALE = 2
TABLE = {"a": np.arange(3), "b": {"x", "y", "z"}}
colour = "red"

@dataclass
class Settings:
    width: int = 4
    def double(self):
        return 2 * self.width

def factorial(n):
    return 1 if n == 0 else n * factorial(n - 1)

def adder(amount):
    return lambda x: x + amount

add, power = adder(5), partial(pow, exp=7)

def trial(seed, steps=10):
    'Some words.'
    return [SCALE * factorial(k) + add(power(TABLE["a"][0])) for k in range(Settings().double())]
"""


def key(source):
    namespace = {"__name__": "__main__"}
    exec(source, namespace)
    return Fingerprinter()(namespace["trial"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("SCALE = 2", "SCALE = 2.0"),
        ("arange(3)", "arange(4)"),
        ('"z"', '"w"'),
        ("int = 4", "int = 5"),
        ("2 * self", "3 * self"),
        ("n * factorial", "n + factorial"),
        ("adder(5)", "adder(6)"),
        ("exp=7", "exp=8"),
        ("steps=10", "steps=11"),
    ],
)
def test_whatever_a_trial_reads_is_in_its_key(old, new):
    assert key(NOTEBOOK.replace(old, new)) != key(NOTEBOOK)


def test_comments_line_numbers_and_other_globals_are_not():
    edited = "\n\n" + NOTEBOOK.replace('"red"', '"blue"').replace("SCALE = 2", "SCALE = 2  # why")
    assert key(edited.replace("Some words", "Others")) == key(NOTEBOOK)


def test_a_shared_generator_is_refused():
    with pytest.raises(InputError, match="shared generator `SCALE`"):
        key(NOTEBOOK.replace("SCALE = 2", "SCALE = np.random.default_rng(0)"))


def test_values_that_differ_have_different_keys():
    import torch

    values = [1, 1.0, True, "1", [1], (1,), {1}, {1: 1}, [[1], 2], [1, [2]], None, np.float32(1)]
    values += [np.zeros(4), np.zeros((2, 2)), np.zeros(4, int), np.sin, np.cos]
    values += [torch.zeros(2), torch.ones(2), torch.ones(2, dtype=torch.bfloat16)]
    values += [pd.DataFrame({name: [value]}) for name in "ab" for value in (1, 2, "x")]
    values += [np.random.default_rng(0), np.random.default_rng(1)]
    assert len({Fingerprinter()(value) for value in values}) == len(values)


def test_a_path_counts_by_its_content(tmp_path):
    keys = set()
    for content in ["1", "2", "1"]:
        (tmp_path / "data.csv").write_text(content)
        keys |= {Fingerprinter()(tmp_path / "data.csv"), Fingerprinter()(tmp_path)}
    assert len(keys) == 4


@pytest.mark.slow
def test_a_key_follows_imports_and_is_the_same_in_every_process(tmp_path):
    package = tmp_path / "method"
    package.mkdir()
    (package / "__init__.py").touch()
    (package / "fit.py").write_text("def fit():\n    from .inner import RATE\n    return RATE\n")
    (package / "inner.py").write_text("RATE = 1\n")
    (package / "plots.py").write_text("WIDTH = 1\n")

    def key_in_new_process(hash_seed, first=""):
        script = (
            f"{NOTEBOOK}\nimport pandas as pd\nfrom method.fit import fit\n"
            f"from reprobook.evidence.fingerprint import Fingerprinter\n{first}\n"
            "print(Fingerprinter()([trial, fit, pd.DataFrame({'a': ['x'], 'b': [1.5]})]))"
        )
        variables = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables)

    before = key_in_new_process("1")
    (package / "plots.py").write_text("WIDTH = 2\n")
    (package / "inner.py").write_text('"""Documented."""\nRATE = 1  # commented\n')
    assert key_in_new_process("2") == before
    # A kernel that imported the old code must not file its results under the new code's key.
    edit = "import time; time.sleep(0.1); open('method/inner.py', 'w').write('RATE = 2')"
    during = key_in_new_process("1", first=edit)
    assert len({before, during, key_in_new_process("1")}) == 3
