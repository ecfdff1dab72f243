"""Projected subgradient descent over tables of action probabilities."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from reprobook.checks import distributions, finite_array, whole_number
from reprobook.errors import InputError
from reprobook.papers.robust_mdp.bellman import Array

# policies [..., S, A] -> their costs [...] and one subgradient each [..., S, A]
Oracle = Callable[[Array], tuple[Array, Array]]


class Descent(NamedTuple):
    """What `descend` found, for each start in the batch."""

    best: Array  # [..., S, A], the cheapest policy seen
    best_cost: Array  # [...]
    last: Array  # [..., S, A]
    path: Array  # [steps + 1, ..., S, A] with `keep_path`, otherwise empty


def project_rows(points: ArrayLike) -> Array:
    """The nearest probability distribution, in Euclidean distance, to each row of [..., A]."""
    points = finite_array("points", points)
    if points.ndim == 0:
        raise InputError("points must have shape [..., A], not [].")
    # The answer is max(point - shift, 0). The shift that makes the k largest entries sum to 1
    # is never too large, and is right for one k, so the largest of these shifts is the one.
    sums = np.sort(points, axis=-1)[..., ::-1].cumsum(axis=-1)
    shift = ((sums - 1) / np.arange(1, points.shape[-1] + 1)).max(axis=-1, keepdims=True)
    return np.maximum(points - shift, 0)


def descend(
    oracle: Oracle, start: ArrayLike, step_size: ArrayLike, steps: int, keep_path: bool = False
) -> Descent:
    """Runs π ← Proj(π − η g) from `start` [..., S, A], with one `step_size` or one per start."""
    policy, rate = _checked(start, step_size)
    cost, subgradient = oracle(policy)
    best, best_cost, path = policy, cost, [policy] if keep_path else []
    for _ in range(whole_number("steps", steps)):
        policy = project_rows(policy - rate * subgradient)
        cost, subgradient = oracle(policy)
        # A subgradient step can go uphill, so the answer is the best iterate, not the last.
        best = np.where((cost < best_cost)[..., None, None], policy, best)
        best_cost = np.minimum(cost, best_cost)
        if keep_path:
            path.append(policy)
    return Descent(best, best_cost, policy, np.array(path))


def _checked(start: ArrayLike, step_size: ArrayLike) -> tuple[Array, Array]:
    """The starts [..., S, A] and step sizes [..., 1, 1], broadcast against each other."""
    policy = distributions("start", start)
    if policy.ndim < 2:
        raise InputError(f"start must have shape [..., S, A], not {list(policy.shape)}.")
    rate = finite_array("step_size", step_size)
    if (rate <= 0).any():
        raise InputError(f"step_size must be above 0, not {rate.min():g}.")
    try:
        batch = np.broadcast_shapes(rate.shape, policy.shape[:-2])
    except ValueError:
        raise InputError(
            f"step_size has shape {list(rate.shape)}, which does not broadcast against the "
            f"batch of starts, {list(policy.shape[:-2])}."
        ) from None
    return np.broadcast_to(policy, batch + policy.shape[-2:]), rate[..., None, None]
