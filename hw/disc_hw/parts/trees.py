"""Balanced reductions."""

from collections.abc import Callable, Sequence
from typing import Any

from amaranth import Cat, Module, Mux

from disc_hw.parts.pipeline import wire


def tree(values: Sequence[Any], combine: Callable[[Any, Any], Any] = lambda a, b: a + b) -> Any:
    """Combine `values` pairwise, so that depth and width grow with the logarithm of their number."""
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    return combine(tree(values[:middle], combine), tree(values[middle:], combine))


def largest(m: Module, values: Sequence[Any]) -> Any:
    """Of a few. All pairs are compared at once, where a tree would pass a carry chain on each level."""
    best = values[-1]
    for index, value in reversed(list(enumerate(values[:-1]))):
        beats = wire(m, Cat(value > other for other in values[index + 1 :]).all(), "beats_the_rest")
        best = Mux(beats, value, best)
    return best


def chained(values: Sequence[Any], carries: Sequence[Any] = ()) -> Any:
    """A sum for an FPGA, with a carry chain for each pair. Each of the `carries` adds one bit for free.

    Yosys would turn a plain `tree` into full adders, which take half as many LUTs again. The bit below
    each sum, which brings in the carry, also keeps it from doing so.
    """
    assert len(carries) < len(values)
    if len(values) == 1:
        return values[0]
    middle = len(values) // 2
    own, below = (carries[0], carries[0]) if carries else (1, 0)
    low, high = chained(values[:middle], carries[1:middle]), chained(values[middle:], carries[middle:])
    return ((low.shift_left(1) | own) + (high.shift_left(1) | below)).shift_right(1)


def summed(values: Sequence[Any], dsp: bool, carries: Sequence[Any] = ()) -> Any:
    """In the way that suits a device with or without `dsp`."""
    return chained(values, carries) if dsp else tree([*values, *carries])


def carry_saved(values: Sequence[Any]) -> list[Any]:
    """Two numbers with the same sum, for which no carry has had to travel."""
    values = list(values)
    while len(values) > 2:
        a, b, c, *others = values
        values = [*others, a ^ b ^ c, (a & b | c & (a ^ b)).shift_left(1)]
    return values
