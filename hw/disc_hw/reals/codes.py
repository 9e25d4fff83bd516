"""Combinational helpers that take a real's code apart and put one together.

Between operators, any code whose exponent field is 0 counts as zero.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value

from disc.numbers.formats import EXPONENT_BITS, MANTISSA_BITS, REAL_BITS, encode_reals
from disc_hw.parts.pipeline import wire

MAGNITUDE_BITS = REAL_BITS - 1
SIGNIFICAND_BITS = MANTISSA_BITS + 1
UNROUNDED_BITS = SIGNIFICAND_BITS + 1
"""Ties go away from zero, so rounding needs only one more bit of the truncated magnitude."""

EXPONENT_OFFSET = 1 << EXPONENT_BITS
"""Added to an exponent field that may underflow. Unsigned values simulate faster."""


def constant(value: float) -> Value:
    return Const(int(encode_reals(value)), REAL_BITS)


def sign(real: Value) -> Value:
    return real[MAGNITUDE_BITS]


def magnitude(real: Value) -> Value:
    return real[:MAGNITUDE_BITS]


def exponent(real: Value) -> Value:
    """The biased field, which is 0 for zero."""
    return real[MANTISSA_BITS:MAGNITUDE_BITS]


def mantissa(real: Value) -> Value:
    return real[:MANTISSA_BITS]


def significand(real: Value) -> Value:
    """The mantissa under its leading one, even for zero."""
    return Cat(mantissa(real), 1)


def negated(real: Value) -> Value:
    return real ^ 1 << MAGNITUDE_BITS


def zeroed(real: Value, when: Value) -> Value:
    return Cat(mantissa(real), Mux(when, 0, exponent(real)), sign(real))


def canonical(real: Value, wanted: Value | int = 1) -> Value:
    """With zero as its only code, as memory needs it. Zero unless it is `wanted`."""
    return Mux(exponent(real).any() & wanted, real, 0)


def rounded(
    m: Module, negative: Value, mantissa: Value, upward: Value, offset_exponent: Value, octaves: Any
) -> Value:
    """Add `upward` to a mantissa, and the unsigned `octaves` to its exponent, in one carry chain."""
    increment = Cat(upward, Const(0, MANTISSA_BITS - 1), octaves)
    return _clamped(m, negative, Cat(mantissa, offset_exponent) + increment)


def scaled(m: Module, real: Value, octaves: Any) -> Value:
    """`real` × 2**octaves. `octaves` is at least -EXPONENT_OFFSET, and not above 0 if `real` is zero."""
    offset_exponent = (exponent(real) + EXPONENT_OFFSET + octaves).as_unsigned()
    return _clamped(m, sign(real), Cat(mantissa(real), offset_exponent))


def _clamped(m: Module, negative: Value, offset_magnitude: Value) -> Value:
    """The offset exponent is under four times the offset. Saturating is left to a register's set input."""
    unclamped = wire(m, offset_magnitude[: MAGNITUDE_BITS + 2], "unclamped")
    in_range, huge = unclamped[MAGNITUDE_BITS], unclamped[MAGNITUDE_BITS + 1 :].any()
    flushed = Cat(mantissa(unclamped), Mux(in_range, exponent(unclamped), 0))
    return Cat(Mux(huge, (1 << MAGNITUDE_BITS) - 1, flushed), negative)
