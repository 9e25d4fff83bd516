"""The cycles for which each instruction holds its unit, and the bytes that it moves.

The compiler's choices and the cycle model both build on these. The model adds the pipelines' fixed
latencies, which it takes from the gateware, and the waits.
"""

from functools import cache
from typing import NamedTuple, TypeVar

import numpy as np

from disc.isa.buffers import PLANES, Geometry
from disc.isa.instructions import Instruction, Unit
from disc.isa.words import word_bytes
from disc.numbers.formats import SLICE_BITS, WIDTH_GROUP, Integers, ceil_div

_Rows = TypeVar("_Rows", int, float)


class RowCost(NamedTuple):
    """Of each row of a load or a store. The DMA moves a word a cycle, and the bus whole beats."""

    words: float
    beats: float
    """The mean, if the rows lie differently among the beats."""
    bytes: float

    def cycles(self, beat_cycles: int = 1) -> float:
        return max(self.words, self.beats * beat_cycles)


@cache
def word_sizes(geometry: Geometry) -> dict[Instruction, int]:
    """The bytes in a word of each load and store."""
    return word_bytes(geometry, Unit.LOAD) | word_bytes(geometry, Unit.STORE)


def row_cost(
    geometry: Geometry, bus_bytes: int, transfer: Instruction, row_bytes: int, starts: range = range(1)
) -> RowCost:
    """For rows that start at those addresses."""
    starts = starts if starts.step % bus_bytes else starts[:1]
    beats = sum(ceil_div(start % bus_bytes + row_bytes, bus_bytes) for start in starts) / len(starts)
    return RowCost(ceil_div(row_bytes, word_sizes(geometry)[transfer]), beats, beats * bus_bytes)


def matmul_cycles(rows: _Rows, slots: int, chunks: int) -> _Rows:
    """Every lane multiplies one word a cycle."""
    return rows * slots * chunks


def job_cycles(geometry: Geometry, kept: Integers, mixing: bool) -> Integers:
    """Of `score` and `mix`: a lane's cycles for one word of a query, by its kept pairs, even if none."""
    return np.maximum(kept, geometry.shortest_mix if mixing else 1)


def set_cycles(gathering: int, slots: int) -> int:
    """Of `sliced`: a set is gathered, a slice a cycle, while the one before passes so many `slots`."""
    return max(gathering + 1, slots)


def sliced_share(geometry: Geometry, mean_bits: float, slots: int) -> float:
    """The cycles of `sliced` over those of `matmul`, if all its sets are full.

    A word has as many slices as its widest WIDTH_GROUP, and each has one of the two counts around the mean.
    """
    fewer, chance = divmod(mean_bits / SLICE_BITS, 1)
    slices = fewer + 1 - (1 - chance) ** ceil_div(geometry.width, WIDTH_GROUP)
    return slices / PLANES * set_cycles(PLANES, slots) / slots


def vector_cycles(geometry: Geometry, rows: _Rows, columns: int) -> _Rows:
    """The vector unit takes a word in `vector_fold` cycles, and each row starts a word."""
    return rows * ceil_div(columns, geometry.vector_width) * geometry.vector_fold
