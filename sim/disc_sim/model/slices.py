"""The time of `sliced`, which depends on how its slices pack into sets."""

from dataclasses import dataclass

from disc.isa.buffers import PLANES
from disc.isa.costs import set_cycles
from disc.numbers.formats import Integers


@dataclass(frozen=True)
class Pace:
    """Means over the sampled chunks."""

    cycles: float
    working: float
    """Those in which a multiplier works."""
    slices: float
    runs: float
    """Each is the slices of one row in one set."""


def pace_of_slices(words: Integers, slots: int) -> Pace:
    """For one chunk. `words` is the slices by sampled chunk and row. Twin: `disc_hw.array.slicer.Slicer`."""
    cycles = sets = runs = 0
    multiplying = 0  # cycles for which the set before holds the multipliers
    for chunk in words.tolist():
        for gathering, rows in _sets(chunk):
            cycles += set_cycles(gathering, multiplying)
            multiplying = slots if rows else 0
            sets, runs = sets + (rows > 0), runs + rows
    totals = cycles + multiplying, sets * slots, float(words.sum()), runs
    return Pace(*(each / len(words) for each in totals))


def _sets(chunk: list[int]) -> list[tuple[int, int]]:
    """The cycles that each set takes to gather, and its rows."""
    sets: list[tuple[int, int]] = []
    cycles = held = 0
    columns: set[int] = set()
    for row, slices in enumerate(chunk):
        if slices and row % PLANES in columns:
            sets.append((cycles + 1, len(columns)))
            cycles, held, columns = 0, 0, set()
        cycles += not slices
        for _ in range(slices):
            cycles, held = cycles + 1, held + 1
            columns.add(row % PLANES)
            if held == PLANES:
                sets.append((cycles, len(columns)))
                cycles, held, columns = 0, 0, set()
    return [*sets, (cycles, len(columns))] if cycles else sets
