"""Reals to operands."""

from typing import Any

from amaranth import Elaboratable, EnableInserter, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.numbers.formats import EXPONENT_BIAS, EXPONENT_BITS, GROUP, GROUP_EXPONENT_BITS, INT8_MAX, REAL_BITS
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.trees import tree
from disc_hw.reals import codes

GROUP_LAYOUT = data.StructLayout({"values": data.ArrayLayout(signed(8), GROUP), "exponent": 8})
"""A group of operands as it lies in OUT and in memory."""

_MAGNITUDE_BITS = INT8_MAX.bit_length()
_UNSHIFTED = EXPONENT_BIAS + _MAGNITUDE_BITS - 1  # the largest exponent field of a real under 128
_MOST_HALVES = 2 * INT8_MAX + 1


class Quantiser(wiring.Component):
    """A group of reals as int8 values with a shared exponent of at most `limit`, which holds throughout.

    Latency: 4 cycles. Throughput: 1 group a cycle. Back-pressure: everything holds while `enable` is low.
    Twin: `golden.vector.quantise`.
    """

    LATENCY = 4
    enable: Signal
    i: list[Signal]
    limit: Signal
    o: Any
    saturated: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "enable": In(1),
                "i": In(REAL_BITS).array(GROUP),
                "limit": In(GROUP_EXPONENT_BITS),
                "o": Out(GROUP_LAYOUT),
                "saturated": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Elaboratable:
        m = Module()

        def larger(a: Value, b: Value) -> Value:
            return wire(m, Mux(a > b, a, b), "larger")

        exponents, half = [codes.exponent(real) for real in self.i], GROUP // 2
        peaks = (register(m, tree(each, larger), "peak") for each in (exponents[:half], exponents[half:]))
        ceiling = register(m, (self.limit + _UNSHIFTED)[:EXPONENT_BITS], "ceiling")

        peak = larger(*peaks)
        top = register(m, Mux(peak > ceiling, ceiling, Mux(peak < _UNSHIFTED, _UNSHIFTED, peak)), "top")
        m.d.comb += [
            self.o.exponent.eq(delay(m, (top - _UNSHIFTED)[:GROUP_EXPONENT_BITS], 2, "shared")),
            self.saturated.eq(delay(m, peak > ceiling, 3, "clipped")),
        ]
        for real, value in zip(self.i, self.o["values"], strict=True):
            m.d.comb += value.eq(_to_int8(m, delay(m, real, 2, "held"), top))
        return EnableInserter(self.enable)(m)


def _to_int8(m: Module, real: Value, top: Value) -> Value:
    """In two cycles. `top` is the exponent field of the reals that become 64 to 127."""
    exponent = codes.exponent(real)
    halves = codes.significand(real)[-_MAGNITUDE_BITS - 1 :] >> (top - exponent)[:EXPONENT_BITS]
    halves = register(m, Mux(exponent > top, _MOST_HALVES, halves), "halves")
    negative = register(m, codes.sign(real), "negative")
    magnitude = wire(m, (halves + (halves != _MOST_HALVES))[1:], "magnitude")
    return register(m, ((magnitude ^ negative.replicate(8)) + negative)[:8], "int8")
