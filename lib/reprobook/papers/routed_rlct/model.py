"""The routed regressor: one gate and two linear experts."""

from typing import Any


def route(b: Any, a: Any, u: Any, delta: Any, x: Any) -> Any:
    """The prediction (5). The arguments are NumPy arrays, tensors or symbols that broadcast."""
    gate = 1 / 2 + u * x
    upper_expert = b + (a + delta / 2) * x
    lower_expert = b + (a - delta / 2) * x
    return gate * upper_expert + (1 - gate) * lower_expert
