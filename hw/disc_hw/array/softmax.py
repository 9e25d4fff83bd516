"""The part of softmax that runs in each lane, and so only on kept pairs."""

from typing import Any

from amaranth import Module, Mux, Signal, signed
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from disc.numbers import formats, tables
from disc_hw.array.layouts import MODE, SCORE, SUM
from disc_hw.array.multipliers import PROBABILITY
from disc_hw.parts.pipeline import register

TOP = signed(formats.SCORE_BITS + 1)
"""A block's reference, in the units of a score."""


class ScoreRounder(wiring.Component):
    """A sum divided by 2**shift, ties upward, saturated to a score.

    Latency: 2 cycles. Throughput: 1 a cycle. Back-pressure: none. Twin: `golden.attention.score`.
    """

    LATENCY = 2

    sum: Signal
    shift: Signal
    score: Signal
    saturated: Signal

    def __init__(self) -> None:
        super().__init__(
            {"sum": In(SUM), "shift": In(MODE["shift"].shape), "score": Out(SCORE), "saturated": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        halves = register(m, (self.sum << 1) >> self.shift, "halves")
        high, low = halves > 2 * formats.SCORE_MAX, halves < -2 * formats.SCORE_MAX - 1
        rounded = (halves[: formats.SCORE_BITS + 1] + 1) >> 1
        m.d.sync += [
            self.score.eq(Mux(high, formats.SCORE_MAX, Mux(low, -formats.SCORE_MAX, rounded))),
            self.saturated.eq(high | low),
        ]
        return m


class Exponential(wiring.Component):
    """The probability of a score, which is at most `top`.

    Latency: 1 cycle. Throughput: 1 a cycle. Back-pressure: none. Twin: `golden.attention.mix`.
    """

    LATENCY = 1

    score: Signal
    top: Signal
    probability: Any

    def __init__(self) -> None:
        super().__init__({"score": In(SCORE), "top": In(TOP), "probability": Out(PROBABILITY)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        entries = zip(tables.PROBABILITY_BYTE.tolist(), tables.PROBABILITY_SHIFT.tolist(), strict=True)
        contents: Any = [{"byte": byte, "shift": shift} for byte, shift in entries]
        m.submodules.table = table = memory.Memory(shape=PROBABILITY, depth=tables.DISTANCES, init=contents)
        lookup = table.read_port()
        distance = (self.top - self.score).as_unsigned()
        m.d.comb += [
            lookup.addr.eq(Mux(distance < tables.DISTANCES, distance, tables.DISTANCES - 1)),
            self.probability.eq(lookup.data),
        ]
        return m
