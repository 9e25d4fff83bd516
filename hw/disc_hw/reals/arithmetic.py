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

    Latency: 3 cycles. Throughput: 1 a cycle. Back-pressure: it holds while `enable` is low.
    Twin: `golden.vector.add`.
    """

    LATENCY = 3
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
        larger, smaller = register(m, self.a ^ swap, "larger"), register(m, self.b ^ swap, "smaller")

        guard = Const(0, self._GUARD_BITS)
        distance = (codes.exponent(larger) - codes.exponent(smaller))[:EXPONENT_BITS]
        subtract = wire(m, codes.sign(larger ^ smaller), "subtract")
        # -x is ~(x - 1). Shifting in between truncates the sum downward, so no sticky bit is needed.
        aligned = (Cat(guard, codes.significand(smaller)) - subtract)[: self._SUM_BITS] >> distance
        addend = Mux(codes.exponent(smaller) == 0, 0, aligned ^ subtract.replicate(self._SUM_BITS))
        total = register(m, (Cat(guard, codes.significand(larger)) + addend)[: self._SUM_BITS], "total")
        leading = register(m, larger, "leading")

        normal, zeros = _normalise(m, total)
        exponent = (codes.exponent(leading) + (EXPONENT_OFFSET + 1) - zeros)[: EXPONENT_BITS + 2]
        real = codes.rounded(m, codes.sign(leading), exponent, normal[-UNROUNDED_BITS:])
        m.d.comb += self.o.eq(register(m, Mux(total == 0, 0, real), "real"))
        return EnableInserter(self.enable)(m)


def _normalise(m: Module, value: Value) -> tuple[Value, Value]:
    """`value`, of at most 16 bits, shifted until its top bit is set; and by how much."""
    bits, places = len(value), []
    for step in (8, 4):
        places.insert(0, wire(m, value < 1 << bits - step, f"empty_{step}"))
        value = wire(m, (value << places[0].shift_left(step.bit_length() - 1))[:bits], f"shifted_{step}")
    # A table in a constant simulates much faster than a priority encoder.
    leading_zeros = Cat(Const(4 - max(nibble.bit_length(), 1), 2) for nibble in range(16))
    rest = wire(m, leading_zeros.word_select(value[-4:], 2), "rest")
    return (value << rest)[:bits], Cat(rest, *places)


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
