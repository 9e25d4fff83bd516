"""Exact sums to reals."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.numbers.formats import EXPONENT_BIAS, MANTISSA_BITS, REAL_BITS, ceil_div
from disc_hw.parts.pipeline import register, wire
from disc_hw.reals import codes
from disc_hw.reals.codes import EXPONENT_OFFSET, MAGNITUDE_BITS, SIGNIFICAND_BITS


class FromInteger(wiring.Component):
    """A signed integer of at most 64 bits, divided by 2**shift, as a real.

    Latency: 3 cycles. Throughput: 1 a cycle. Back-pressure: none. Twin: `golden.vector.from_integer`.
    """

    LATENCY = 3
    i: Signal
    o: Signal

    def __init__(self, bits: int, shift: int) -> None:
        assert bits <= 64 and shift < EXPONENT_BIAS + EXPONENT_OFFSET
        self._shift = shift
        super().__init__({"i": In(signed(bits)), "o": Out(REAL_BITS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        negative = self.i[-1]
        # The magnitude of a negative x is ~x + 1, and the 1 joins the rounding. -1 needs a bit below it.
        window, coarse, inexact = _leading_bytes(m, Cat(0, self.i[:-1]), negative)
        window, coarse = register(m, window, "window"), register(m, coarse, "coarse")
        inexact, negative = register(m, inexact, "inexact"), register(m, negative, "negative_1")

        place = []
        for step in (4, 2, 1):  # a binary search for the leading bit
            kept = SIGNIFICAND_BITS + step
            above = wire(m, window[kept:] != negative.replicate(step), f"above_{step}")
            inexact |= above & window[:step].any()
            window = wire(m, (window >> Cat(Const(0, step.bit_length() - 1), above))[:kept], f"window_{step}")
            place.insert(0, above)
        flipped = wire(m, window ^ negative.replicate(len(window)), "flipped")
        mantissa = register(m, flipped[1:-1], "mantissa")
        upward = register(m, flipped[0] | negative & ~inexact, "upward")
        place, some = register(m, Cat(*place, coarse), "place"), register(m, flipped[-1], "some")
        negative = register(m, negative, "negative_2")

        lowest = EXPONENT_BIAS - self._shift - 1
        if 0 <= lowest < EXPONENT_OFFSET - len(self.i):  # the exponent cannot leave its range
            magnitude = Cat(mantissa, place) + Cat(upward, Const(0, MANTISSA_BITS - 1), Const(lowest))
            real = Mux(some, Cat(magnitude, Const(0, 2))[:MAGNITUDE_BITS] | negative << MAGNITUDE_BITS, 0)
        else:
            real = codes.rounded(m, negative, mantissa, upward, place, Const(EXPONENT_OFFSET + lowest))
            real = codes.canonical(wire(m, real, "clamped"), some)
        m.d.comb += self.o.eq(register(m, real, "real"))
        return m


def _leading_bytes(m: Module, value: Value, negative: Value) -> tuple[Value, Value, Value]:
    """The highest byte that is not all sign with the bits below it that matter, that byte's number, and
    whether any lower bit is set.
    """
    count = ceil_div(len(value), 8)
    padded = Cat(Const(0, SIGNIFICAND_BITS), value, negative.replicate(8 * count - len(value)))
    number, inexact = Signal(range(count), name="leading_byte"), Signal(name="lower_bits")
    for byte in range(1, count):
        with m.If(padded[SIGNIFICAND_BITS + 8 * byte :][:8] != negative.replicate(8)):
            m.d.comb += [number.eq(byte), inexact.eq(padded[: 8 * byte].any())]
    return (padded >> Cat(Const(0, 3), number))[: SIGNIFICAND_BITS + 8], number, inexact


def from_integer(m: Module, value: Value, shift: int, name: str) -> Value:
    """Place a `FromInteger`, and give its output."""
    m.submodules[name] = unit = FromInteger(len(value) + (not value.shape().signed), shift)
    m.d.comb += unit.i.eq(value)
    return unit.o
