"""A load's `sharers`: the cores that make it together, so that the memory serves it once."""

from functools import cache

from disc.isa.instructions import RANK_BITS


def encode(axes: int, cores: int) -> int:
    """Of a team's first so many `cores`, those share whose ranks differ only in the bits of `axes`."""
    return axes and axes | cores - 1 << RANK_BITS


@cache
def ranks(sharers: int, rank: int) -> tuple[int, ...]:
    """With this one. The first makes the read."""
    last, axes = divmod(sharers, 1 << RANK_BITS)
    if rank > last:
        return (rank,)
    return tuple(each for each in range(last + 1) if each | axes == rank | axes)
