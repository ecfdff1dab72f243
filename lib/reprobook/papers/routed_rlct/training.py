"""Fit the routed regressor by gradient descent. This is the only module here that needs torch."""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from reprobook.checks import finite_array, positive_number
from reprobook.papers.routed_rlct.model import route


class RoutedRegressor(torch.nn.Module):
    """A gate and two experts, with the weights (b, a, u, delta)."""

    def __init__(self, weights: ArrayLike) -> None:
        super().__init__()
        self.weights = torch.nn.Parameter(torch.tensor(finite_array("weights", weights, (4,))))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        b, a, u, delta = self.weights
        return route(b, a, u, delta, x)


def fit_mode(x: ArrayLike, y: ArrayLike, noise_std: float, start: ArrayLike) -> NDArray[np.float64]:
    """The posterior mode [4] that L-BFGS reaches from `start` [4], for x [n] and y [n]."""
    inputs = torch.tensor(finite_array("x", x, ("n",)))
    responses = torch.tensor(finite_array("y", y, (len(inputs),)))
    noise_std = positive_number("noise_std", noise_std)
    model = RoutedRegressor(finite_array("start", start, (4,)))
    optimiser = torch.optim.LBFGS(
        model.parameters(), max_iter=500, tolerance_change=1e-14, line_search_fn="strong_wolfe"
    )

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        residuals = (responses - model(inputs)) / noise_std
        value = (residuals.square().sum() + model.weights.square().sum()) / 2  # N(0, 1) priors
        value.backward()
        return value

    optimiser.step(loss)
    return model.weights.detach().numpy()
