# amaranth: UnusedElaboratable=no
"""Multiplication and addition. Any code whose exponent field is 0 counts as zero."""

from typing import Any

from amaranth import Cat, Const, Elaboratable, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.numbers.formats import EXPONENT_BIAS, EXPONENT_BITS, MAX_DECAY, REAL_BITS
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import register, wire
from disc_hw.reals import codes
from disc_hw.reals.codes import EXPONENT_OFFSET, SIGNIFICAND_BITS, UNROUNDED_BITS

_PORTS = {"enable": In(1), "a": In(REAL_BITS), "b": In(REAL_BITS), "o": Out(REAL_BITS)}


class Multiplier(wiring.Component):
    """a × b / 2**decay, rounded once.

    Latency: 2 cycles. Throughput: 1 a cycle. Back-pressure: it holds while `enable` is low.
    Twin: `golden.vector.multiply`.
    """

    LATENCY = 2
    enable: Signal
    a: Signal
    b: Signal
    decay: Signal
    o: Signal

    def __init__(self) -> None:
        super().__init__({**_PORTS, "decay": In(range(MAX_DECAY + 1))})

    def elaborate(self, platform: object) -> Elaboratable:
        m = Module()
        a, b = codes.exponent(self.a), codes.exponent(self.b)
        undecayed = wire(m, a + b + (EXPONENT_OFFSET - EXPONENT_BIAS), "undecayed")
        zero = (a == 0) | (b == 0) | (undecayed < self.decay)
        exponent = register(m, Mux(zero, 0, (undecayed - self.decay)[: EXPONENT_BITS + 2]), "exponent")
        negative = register(m, codes.sign(self.a ^ self.b), "negative")
        product = register(m, codes.significand(self.a) * codes.significand(self.b), "product")

        carry = product[-1]
        unrounded = product[-UNROUNDED_BITS - 1 :] >> carry
        m.d.comb += self.o.eq(register(m, codes.rounded(m, negative, exponent + carry, unrounded), "real"))
        return EnableInserter(self.enable)(m)


class Adder(wiring.Component):
    """a + b.

    Latency: 4 cycles. Throughput: 1 a cycle. Back-pressure: it holds while `enable` is low.
    Twin: `golden.vector.add`.
    """

    LATENCY = 4
    enable: Signal
    a: Signal
    b: Signal
    o: Signal

    # A sum that was truncated loses at most one leading bit, and rounding needs one more.
    _GUARD_BITS = 2
    _SUM_BITS = 1 + SIGNIFICAND_BITS + _GUARD_BITS

    def __init__(self) -> None:
        super().__init__(_PORTS)

    def elaborate(self, platform: object) -> Elaboratable:
        m = Module()
        # Two multiplexers would become a branch that the simulating processor cannot predict.
        swap = wire(m, Mux(codes.magnitude(self.a) < codes.magnitude(self.b), self.a ^ self.b, 0), "swap")
        larger, smaller = wire(m, self.a ^ swap, "larger"), wire(m, self.b ^ swap, "smaller")
        guard, differ = Const(0, self._GUARD_BITS), codes.sign(self.a ^ self.b)
        # -x is ~(x - 1). Shifting in between truncates the sum downward, so no sticky bit is needed.
        lowered = register(m, (Cat(guard, codes.significand(smaller)) - differ)[: self._SUM_BITS], "lowered")
        distance = register(m, (codes.exponent(larger) - codes.exponent(smaller))[:EXPONENT_BITS], "distance")
        subtract, alone = register(m, differ, "subtract"), register(m, codes.exponent(smaller) == 0, "alone")
        leading = register(m, larger, "leading_1")

        addend = Mux(alone, 0, lowered >> distance ^ subtract.replicate(self._SUM_BITS))
        total = register(m, (Cat(guard, codes.significand(leading)) + addend)[: self._SUM_BITS], "total")
        leading = register(m, leading, "leading_2")

        zeros = wire(m, _leading_zeros(m, total), "zeros")
        coarse = wire(m, (total << Cat(0, 0, zeros[2:]))[: self._SUM_BITS], "coarse")  # known sooner
        normal = register(m, (coarse << zeros[:2])[: self._SUM_BITS][-UNROUNDED_BITS:], "normal")
        lowest = register(m, codes.exponent(leading) + (EXPONENT_OFFSET + 2 - 2 ** len(zeros)), "lowest")
        rise, negative = register(m, ~zeros, "rise"), register(m, codes.sign(leading), "negative")

        real = codes.rounded(m, negative, lowest, normal, rise)
        m.d.comb += self.o.eq(register(m, Mux(normal[-1], real, 0), "real"))
        return EnableInserter(self.enable)(m)


def _leading_zeros(m: Module, value: Value) -> Value:
    """Of at most 16 bits."""
    value, places = Cat(Const(0, 16 - len(value)), value), []
    for step in (8, 4):
        places.insert(0, wire(m, value[step:] == 0, f"empty_{step}"))
        value = wire(m, Mux(places[0], value[:step], value[step:]), f"leading_{step}_bits")
    # A table in a constant simulates much faster than a priority encoder.
    in_nibble = Cat(Const(4 - max(nibble.bit_length(), 1), 2) for nibble in range(16))
    return Cat(in_nibble.word_select(value, 2), *places)


class Arithmetic:
    """Places operators in a module, and gives their outputs. They hold while `enable` is low."""

    def __init__(self, m: Module, enable: Value | int = 1) -> None:
        self._m, self._enable = m, enable

    def multiply(self, a: Value, b: Value, name: str, decay: Value | int = 0) -> Value:
        return self._place(name, Copy("disc_real_multiplier", Multiplier()), a=a, b=b, decay=decay)

    def add(self, a: Value, b: Value, name: str) -> Value:
        return self._place(name, Copy("disc_real_adder", Adder()), a=a, b=b)

    def _place(self, name: str, unit: Any, **inputs: Value | int) -> Value:
        self._m.submodules[name] = unit
        self._m.d.comb += unit.enable.eq(self._enable)
        self._m.d.comb += [getattr(unit, port).eq(value) for port, value in inputs.items()]
        return unit.o
