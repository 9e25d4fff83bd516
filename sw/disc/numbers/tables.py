"""The tables behind GELU, softmax and LayerNorm."""

import numpy as np

from disc.numbers import formats
from disc.numbers.formats import Floats, Integers

GELU_STEP_BITS = 6  # entries lie 2**-GELU_STEP_BITS apart
GELU_ENTRIES = 256  # for each sign
DISTANCES = 256


def _gelu_gate() -> Floats:
    middle = (np.arange(GELU_ENTRIES) + 0.5) / 2**GELU_STEP_BITS
    x = np.stack([middle, -middle])
    gate = 0.5 + 0.5 * np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))
    gate[:, -1] = 1, 0
    return formats.to_real(gate)


def _probabilities() -> tuple[Integers, Integers]:
    distance = np.arange(DISTANCES)
    shift = np.maximum(formats.PROBABILITY_SHIFT - (distance >> formats.SCORE_FRACTION_BITS), 0)
    exact = formats.PROBABILITY_ONE * 2.0 ** (-distance / 2**formats.SCORE_FRACTION_BITS)
    return np.rint(exact / 2**shift).astype(np.int64), shift


_SIGNIFICANDS = 1 + np.arange(2**formats.MANTISSA_BITS) / 2**formats.MANTISSA_BITS

GELU_GATE = _gelu_gate()
"""GELU(x) / x, by the sign and then the magnitude of x."""

PROBABILITY_BYTE, PROBABILITY_SHIFT = _probabilities()
"""A probability, by how far its score lies under the block's reference."""

RECIPROCAL = formats.to_real(1 / _SIGNIFICANDS)
"""1 / x for x in [1, 2), by its mantissa."""

INVERSE_ROOT = formats.to_real(np.stack([_SIGNIFICANDS, 2 * _SIGNIFICANDS]) ** -0.5)
"""x**-0.5 for x in [1, 4), by its exponent and then its mantissa."""

LOGARITHM = np.floor(np.log2(_SIGNIFICANDS) * 2**formats.LOG_FRACTION_BITS).astype(np.int64)
"""log2(x) for x in [1, 2), by its mantissa."""
