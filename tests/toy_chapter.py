# ---
# jupyter:
#   kernelspec: {display_name: Python 3, language: python, name: python3}
#   reprobook:
#     claims: 1
# ---

# %% [markdown]
# # A toy chapter
#
# The tests run this chapter, and edit copies of it.

# %% tags=["parameters"]
profile: str = "book"
seed: int = 0
device: str = "cpu"
shift: float = 1.0  # the true mean
label: str = ""
broken: bool = False
diary: str = ""  # a folder in which each trial leaves a mark; the last ones wait for a file `go`

# %%
import os
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from reprobook.evidence import Run, above, literal, mean_interval, say, show_figure

run = Run(
    "toy",
    profile=profile,
    seed=seed,
    device=device,
    shift=shift,
    label=label,
    broken=broken,
    diary=diary,
)


def draw(seed, repeat):
    if diary:
        Path(diary, f"{repeat}-{os.getpid()}").touch()
        while repeat >= 2 and not Path(diary, "go").exists():
            time.sleep(0.1)
    return np.random.default_rng([seed, repeat]).normal(shift, 0.1)


# %% [markdown]
# ## The experiment

# %%
draws = run.trials(draw, [{"seed": seed, "repeat": r} for r in range(4)])
mean = mean_interval(draws)
run.metric("mean", mean)
run.metric("clock", time.time(), timing=True)

# %%
assert not broken, "broken on purpose"

# %% tags=["hide-input"]
figure, axes = plt.subplots()
axes.plot(draws)
show_figure(figure, "Four draws.")
say(f"The label is {literal(label)}.")
run.claim(
    "C1",
    statement="The mean is positive.",
    rule="Its interval lies above 0.",
    verdict=above(mean, 0),
    evidence=f"{mean:.2f}",
    scope="Four draws.",
)

# %% tags=["remove-input"]
run.finish(f"The mean is {mean:.2f}.")
