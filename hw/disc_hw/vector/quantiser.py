"""Reals to operands."""

from typing import Any

from amaranth import Cat, Elaboratable, EnableInserter, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.numbers.formats import EXPONENT_BIAS, EXPONENT_BITS, GROUP, GROUP_EXPONENT_BITS, INT8_MAX, REAL_BITS
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.trees import tree
from disc_hw.reals import codes

_MAGNITUDE_BITS = INT8_MAX.bit_length()
_UNSHIFTED = EXPONENT_BIAS + _MAGNITUDE_BITS - 1  # the largest exponent field of a real under 128
_COMPARED_IN_A_CYCLE = 4


def operands_layout(count: int) -> data.StructLayout:
    """Of a whole GROUP, it is as they lie in OUT and in memory."""
    return data.StructLayout({"values": data.ArrayLayout(signed(8), count), "exponent": 8})


class Quantiser(wiring.Component):
    """A group of reals as int8 values with a shared exponent of at most `limit`, which holds throughout.

    The group comes and goes in so many `steps`, in consecutive cycles, of which the `first` is marked.

    Latency: 4 cycles, and the steps if there are several. Throughput: 1 step a cycle.
    Back-pressure: everything holds while `enable` is low. Twin: `golden.vector.quantise`.
    """

    enable: Signal
    first: Signal
    i: list[Signal]
    limit: Signal
    o: Any
    saturated: Signal

    def __init__(self, steps: int) -> None:
        self._steps = steps
        super().__init__(
            {
                **dict.fromkeys(("enable", "first"), In(1)),
                "i": In(REAL_BITS).array(GROUP // steps),
                "limit": In(GROUP_EXPONENT_BITS),
                "o": Out(operands_layout(GROUP // steps)),
                "saturated": Out(1),
            }
        )

    @staticmethod
    def latency(steps: int) -> int:
        return 4 + steps * (steps > 1)

    def elaborate(self, platform: object) -> Elaboratable:
        m = Module()
        ceiling = register(m, (self.limit + _UNSHIFTED)[:EXPONENT_BITS], "ceiling")
        peak, whole = self._find_peak(m)
        clipped = wire(m, peak > ceiling, "clipping")
        top = register(m, Mux(clipped, ceiling, Mux(peak < _UNSHIFTED, _UNSHIFTED, peak)), "top", whole)
        m.d.comb += [
            self.o.exponent.eq(delay(m, (top - _UNSHIFTED)[:GROUP_EXPONENT_BITS], 2, "shared")),
            self.saturated.eq(delay(m, register(m, clipped, "clipped", whole), 2, "clipped")),
        ]
        for real, value in zip(self.i, self.o["values"], strict=True):
            m.d.comb += value.eq(_to_int8(m, delay(m, real, self.latency(self._steps) - 2, "held"), top))
        return EnableInserter(self.enable)(m)

    def _find_peak(self, m: Module) -> tuple[Value, Value | None]:
        """The largest exponent field, and when it is of a whole group unless it always is."""

        def larger(a: Value, b: Value) -> Value:
            return wire(m, Mux(a > b, a, b), "larger")

        exponents = [codes.exponent(real) for real in self.i]
        batches = (
            exponents[at:][:_COMPARED_IN_A_CYCLE] for at in range(0, len(self.i), _COMPARED_IN_A_CYCLE)
        )
        peak = tree([register(m, tree(each, larger), "peak") for each in batches], larger)
        if self._steps == 1:
            return peak, None
        running, first = Signal(EXPONENT_BITS, reset_less=True), register(m, self.first, "starts")
        with m.If(first | (peak > running)):
            m.d.sync += running.eq(peak)
        return running, delay(m, first, self._steps, "whole")


def _to_int8(m: Module, real: Value, top: Value) -> Value:
    """In two cycles. `top` is the exponent field of the reals that become 64 to 127."""
    distance, near_bits = wire(m, top - codes.exponent(real), "distance"), _MAGNITUDE_BITS.bit_length()
    halves = codes.significand(real)[-_MAGNITUDE_BITS - 1 :] >> distance[:near_bits]
    halves = register(m, Mux(distance[near_bits:].any(), 0, halves), "halves")
    negative = register(m, codes.sign(real), "negative")
    # One sum rounds and negates: -(x + half) is ~x + ~half. What is too large is now 0, and ~0 is 127.
    flipped = register(m, codes.sign(real) ^ distance[-1], "flipped")
    upward = halves[0] & ~halves[1:].all()
    total = Cat(halves[1:] ^ flipped.replicate(_MAGNITUDE_BITS), negative) + (upward ^ negative)
    return register(m, total[:8], "int8")
