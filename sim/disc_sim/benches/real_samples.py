"""Reals for benches: the corners of the format, and random ones."""

import numpy as np

from disc.numbers.formats import EXPONENT_BIAS, MANTISSA_BITS, REAL_BITS, Floats, decode_reals

_MANTISSAS = (0, 1, 255, 256, 257, 508, 510, 511)
_EXPONENTS = (1, 2, 10, 11, 12, 13, 16, 30, 31, 32, 33, 34, 38, 39, 41, 42, 45, 46, 47, 48, 53, 54, 62, 63)

CORNERS = decode_reals(
    [0] * 8
    + [
        sign << REAL_BITS - 1 | exponent << MANTISSA_BITS | mantissa
        for sign in (0, 1)
        for exponent in _EXPONENTS
        for mantissa in _MANTISSAS
    ]
)
"""Around zero, one, the end of GELU's table, each limit of an operand, and saturation."""


def random_reals(
    random: np.random.Generator, shape: tuple[int, ...], low: int = -31, high: int = 31
) -> Floats:
    """Of either sign, with exponents from `low` to `high`. Half have short mantissas, which make ties."""
    exponents = random.integers(low, high + 1, shape) + EXPONENT_BIAS
    dropped = random.integers(0, MANTISSA_BITS + 1, shape) * random.integers(0, 2, shape)
    mantissas = random.integers(0, 1 << MANTISSA_BITS, shape) >> dropped << dropped
    return decode_reals(
        random.integers(0, 2, shape) << REAL_BITS - 1 | exponents << MANTISSA_BITS | mantissas
    )
