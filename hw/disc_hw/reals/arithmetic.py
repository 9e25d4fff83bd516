# amaranth: UnusedElaboratable=no
"""Multiplication and addition. Any code whose exponent field is 0 counts as zero, in results too."""

from typing import Any

from amaranth import Cat, Const, Elaboratable, EnableInserter, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.numbers.formats import EXPONENT_BIAS, EXPONENT_BITS, REAL_BITS
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import register, wire
from disc_hw.reals import codes
from disc_hw.reals.codes import EXPONENT_OFFSET, SIGNIFICAND_BITS, UNROUNDED_BITS

_PORTS = {"enable": In(1), "a": In(REAL_BITS), "b": In(REAL_BITS), "o": Out(REAL_BITS)}


class Multiplier(wiring.Component):
    """a × b, rounded once. If `tiny`, b counts TINY_OCTAVES lower.

    Latency: 2 cycles. Throughput: 1 a cycle. Back-pressure: it holds while `enable` is low.
    Twin: `golden.vector.multiply`.
    """

    LATENCY = 2
    TINY_OCTAVES = EXPONENT_BIAS
    enable: Signal
    a: Signal
    b: Signal
    tiny: Signal
    o: Signal

    def __init__(self) -> None:
        super().__init__({**_PORTS, "tiny": In(1)})

    def elaborate(self, platform: object) -> Elaboratable:
        m = Module()
        a, b, low = codes.exponent(self.a), codes.exponent(self.b), EXPONENT_BITS - 1
        total = wire(m, a + b, "exponents")
        # The offset less the bias is TINY_OCTAVES, which touches only the top bits. Without them, it is 0.
        top = wire(m, total[low:] + ~self.tiny, "top")
        exponent = register(m, Cat(total[:low], top[0], Mux((a == 0) | (b == 0), 0, top[1:])), "exponent")
        negative = register(m, codes.sign(self.a ^ self.b), "negative")
        product = register(m, codes.significand(self.a) * codes.significand(self.b), "product")

        # A product with a carry never rounds up to another, so the exponent rises by one at most.
        carry = product[-1]
        unrounded = wire(m, product[-UNROUNDED_BITS - 1 : -1] >> carry, "unrounded")
        real = codes.rounded(m, negative, unrounded[1:SIGNIFICAND_BITS], unrounded[0], exponent, carry)
        m.d.comb += self.o.eq(register(m, real, "real"))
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
    _GUARD = Const(0, 2)
    _SUM_BITS = 1 + SIGNIFICAND_BITS + len(_GUARD)

    def __init__(self) -> None:
        super().__init__(_PORTS)

    def elaborate(self, platform: object) -> Elaboratable:
        m = Module()
        # Two multiplexers would become a branch that the simulating processor cannot predict.
        swap = wire(m, Mux(codes.magnitude(self.a) < codes.magnitude(self.b), self.a ^ self.b, 0), "swap")
        larger, smaller = wire(m, self.a ^ swap, "larger"), wire(m, self.b ^ swap, "smaller")
        distance = register(m, (codes.exponent(larger) - codes.exponent(smaller))[:EXPONENT_BITS], "distance")
        subtract = register(m, codes.sign(self.a ^ self.b), "subtract")
        alone = register(m, codes.exponent(smaller) == 0, "alone")
        leading, trailing = register(m, larger, "leading_1"), register(m, codes.mantissa(smaller), "trailing")

        aligned, inexact = _aligned(m, Cat(self._GUARD, trailing, 1), distance, alone)
        # -x is ~x + 1. Leaving out the 1 if x lost bits truncates the sum downward.
        carry, addend = subtract & ~inexact, aligned ^ subtract.replicate(self._SUM_BITS)
        total = Cat(1, self._GUARD, codes.significand(leading)) + Cat(carry, addend)
        total = register(m, total[1:][: self._SUM_BITS], "total")
        leading = register(m, leading, "leading_2")

        normal, zeros = _normalised(m, total)
        unrounded = register(m, normal[-UNROUNDED_BITS:-1], "unrounded")
        rises = Cat(Const(EXPONENT_OFFSET + 1 - count if count < 12 else 0, 8) for count in range(16))
        rise = register(m, rises.word_select(zeros, 8)[: EXPONENT_BITS + 1], "rise")
        leading = register(m, leading, "leading_3")

        real = codes.rounded(
            m, codes.sign(leading), unrounded[1:], unrounded[0], codes.exponent(leading), rise
        )
        m.d.comb += self.o.eq(register(m, real, "real"))
        return EnableInserter(self.enable)(m)


def _aligned(m: Module, value: Value, distance: Value, alone: Value) -> tuple[Value, Value]:
    """`value` >> `distance`, or 0 if `alone`; and whether it lost a bit. From 12 on, that changes no sum."""
    near = wire(m, ~alone & (distance[4:] == 0), "near")
    coarse = wire(m, Mux(near, value >> Cat(0, 0, distance[2:4]), 0), "coarsely_aligned")
    lost = near & (distance[3] & value[:8].any() | distance[2] & value[:4].any())
    finer = wire(m, coarse >> Cat(0, distance[1]), "more_aligned")
    return finer >> distance[0], lost | distance[1] & coarse[:2].any() | distance[0] & finer[0]


def _normalised(m: Module, total: Value) -> tuple[Value, Value]:
    """`total` with its leading one at the top, and its leading zeros: at most 11, unless it is 0."""
    empty = [wire(m, total[-bits:] == 0, f"empty_{bits}") for bits in (4, 8, 12)]
    nibbles = wire(m, Cat(empty[0] ^ empty[1] ^ empty[2], empty[1]), "empty_nibbles")
    coarse = wire(m, (total << Cat(0, 0, nibbles))[: len(total)], "coarsely_normal")
    # A table in a constant simulates much faster than a priority encoder.
    in_nibble = Cat(Const(4 - max(nibble.bit_length(), 1), 2) for nibble in range(16))
    fine = wire(m, in_nibble.word_select(coarse[-4:], 2), "zeros_in_nibble")
    return (coarse << fine)[: len(total)], Cat(fine, nibbles)


class Arithmetic:
    """Places operators in a module, and gives their outputs. They hold while `enable` is low."""

    def __init__(self, m: Module, enable: Value | int = 1) -> None:
        self._m, self._enable = m, enable

    def multiply(self, a: Value, b: Value, name: str, tiny: Value | int = 0) -> Value:
        return self._place(name, Copy("disc_real_multiplier", Multiplier()), a=a, b=b, tiny=tiny)

    def add(self, a: Value, b: Value, name: str) -> Value:
        return self._place(name, Copy("disc_real_adder", Adder()), a=a, b=b)

    def _place(self, name: str, unit: Any, **inputs: Value | int) -> Value:
        self._m.submodules[name] = unit
        self._m.d.comb += unit.enable.eq(self._enable)
        self._m.d.comb += [getattr(unit, port).eq(value) for port, value in inputs.items()]
        return unit.o
