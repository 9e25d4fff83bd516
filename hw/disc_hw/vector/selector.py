"""CTR's choice of tokens."""

import operator
from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import INDEX_BYTES, Geometry
from disc.numbers.formats import REAL_BITS
from disc_hw.parts.pipeline import register
from disc_hw.reals import codes
from disc_hw.vector.accumulator import RowAccumulator
from disc_hw.vector.walker import position_layout
from disc_hw.vector.words import in_groups


class TokenSelector(wiring.Component):
    """Marks the rows with a difference of `threshold` or more, and lists rows by their marks.

    While `listing`, each word stands for a row. If its mark equals `moved`, `found` pulses with
    `index` = `base` + the row. Otherwise, pieces add to their rows' marks, which `first` clears.
    The settings hold throughout.

    Latency: 2 cycles. Throughput: 1 piece a cycle. Back-pressure: none. Twin: `golden.vector.moved`.
    """

    LATENCY = RowAccumulator.LATENCY
    valid: Signal
    position: Any
    differences: list[Signal]
    threshold: Signal
    first: Signal
    listing: Signal
    moved: Signal
    base: Signal
    found: Signal
    index: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "valid": In(1),
                "position": In(position_layout(geometry)),
                "differences": In(REAL_BITS).array(geometry.vector_elements),
                "threshold": In(REAL_BITS),
                **dict.fromkeys(("first", "listing", "moved"), In(1)),
                "base": In(8 * INDEX_BYTES),
                "found": Out(1),
                "index": Out(8 * INDEX_BYTES),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        positive = ~codes.sign(self.threshold) & (codes.exponent(self.threshold) != 0)
        least = register(m, Mux(positive, codes.magnitude(self.threshold), 0), "least")
        moved_groups = Cat(
            Cat(codes.magnitude(difference) >= least for difference in group).any()
            for group in in_groups(self.differences)
        )
        word_moved = ~self.listing & (moved_groups & self.position.live).any()

        m.submodules.marks = marks = RowAccumulator(self._geometry, 1, operator.or_)
        m.d.comb += [
            marks.valid.eq(self.valid),
            marks.position.eq(self.position),
            marks.first.eq(self.first & ~self.listing),
            marks.term.eq(register(m, word_moved, "word_moved")),
            self.found.eq(self.listing & marks.complete & (marks.value == self.moved)),
            self.index.eq(self.base + marks.row),
        ]
        return m
