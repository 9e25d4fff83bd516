"""ST's masks."""

from typing import Any

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.numbers.formats import SCORE_BITS
from disc_hw.parts.pipeline import register


class MaskBuilder(wiring.Component):
    """A bit for each of `width` scores: whether it reaches the cutoff.

    Latency: 2 cycles. Throughput: 1 piece a cycle. Back-pressure: none.
    """

    LATENCY = 2
    scores: Any
    cutoff: Signal
    mask: Signal

    def __init__(self, width: int) -> None:
        score = signed(SCORE_BITS)
        super().__init__(
            {"scores": In(data.ArrayLayout(score, width)), "cutoff": In(score), "mask": Out(width)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        scores, cutoff = register(m, self.scores, "held_scores"), register(m, self.cutoff, "held_cutoff")
        m.d.comb += self.mask.eq(register(m, Cat(score >= cutoff for score in scores), "kept"))
        return m
