"""Balanced reductions."""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth import Mux


def tree(values: Sequence[Any], combine: Callable[[Any, Any], Any] = lambda a, b: a + b) -> Any:
    """Combine `values` pairwise, so that depth and width grow with the logarithm of their number."""
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    return combine(tree(values[:middle], combine), tree(values[middle:], combine))


def larger(a: Any, b: Any) -> Any:
    return Mux(a > b, a, b)
