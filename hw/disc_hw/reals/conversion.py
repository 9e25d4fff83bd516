"""Exact sums to reals."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.numbers.formats import EXPONENT_BIAS, REAL_BITS, ceil_div
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.reals import codes
from disc_hw.reals.codes import EXPONENT_OFFSET, SIGNIFICAND_BITS


class FromInteger(wiring.Component):
    """A signed integer of at most 64 bits, divided by 2**shift, as a real.

    Latency: 3 cycles. Throughput: 1 a cycle. Back-pressure: none. Twin: `golden.vector.from_integer`.
    """

    LATENCY = 3
    i: Signal
    o: Signal

    def __init__(self, bits: int, shift: int) -> None:
        assert bits <= 64 and shift <= EXPONENT_BIAS + EXPONENT_OFFSET
        self._shift = shift
        super().__init__({"i": In(signed(bits)), "o": Out(REAL_BITS)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        negative = delay(m, self.i[-1], self.LATENCY - 1, "negative")
        magnitude = register(m, abs(self.i), "magnitude")

        window, coarse = _leading_bytes(m, magnitude)
        window, coarse = register(m, window, "window"), register(m, coarse, "coarse")

        unrounded, fine = _narrow(m, window, 4, 2, 1)
        exponent = coarse.shift_left(len(fine)) + (EXPONENT_OFFSET + EXPONENT_BIAS - self._shift)
        real = codes.rounded(m, negative, exponent, unrounded, fine)
        m.d.comb += self.o.eq(register(m, Mux(unrounded[-1], real, 0), "real"))
        return m


def _leading_bytes(m: Module, magnitude: Value) -> tuple[Value, Value]:
    """The highest byte that is not zero with the bits below it that matter, and that byte's number."""
    number = Signal(3, name="leading_byte")
    for byte in range(1, ceil_div(len(magnitude), 8)):
        with m.If(magnitude[8 * byte :].any()):
            m.d.comb += number.eq(byte)
    padded = Cat(Const(0, SIGNIFICAND_BITS), magnitude)
    return (padded >> Cat(Const(0, 3), number))[: SIGNIFICAND_BITS + 8], number


def _narrow(m: Module, window: Value, *steps: int) -> tuple[Value, Value]:
    """Steps of a binary search for the leading one: the bits that still matter, and those of its place."""
    place = []
    for step in steps:
        kept = SIGNIFICAND_BITS + step
        above = wire(m, window[kept:].any(), f"above_{step}")
        window = wire(m, Mux(above, window[step : step + kept], window[:kept]), f"window_{step}")
        place.insert(0, above)
    return window, Cat(*place)


def from_integer(m: Module, value: Value, shift: int, name: str) -> Value:
    """Place a `FromInteger`, and give its output."""
    m.submodules[name] = unit = FromInteger(len(value) + (not value.shape().signed), shift)
    m.d.comb += unit.i.eq(value)
    return unit.o
