"""Which bank holds each key of a block.

A block of keys spans `lanes << slot_bits` places. A hash gives every key its own (bank, slot).
The functions use only operators that integers, NumPy arrays and Amaranth values share, so the
compiler and the gateware run the same lines.
"""

from collections.abc import Callable
from typing import Any

Hash = Callable[[Any, int, Any, Any], tuple[Any, Any]]
"""(key, log2 of the lanes, slot_bits, an odd multiplier) -> (bank, slot)"""


def modulo(key: Any, lane_bits: int, slot_bits: Any, multiplier: Any) -> tuple[Any, Any]:
    """Neighbouring keys go to neighbouring banks."""
    return key & (1 << lane_bits) - 1, key >> lane_bits


def ranges(key: Any, lane_bits: int, slot_bits: Any, multiplier: Any) -> tuple[Any, Any]:
    """Each bank holds one run of neighbouring keys."""
    return key >> slot_bits & (1 << lane_bits) - 1, key & (1 << slot_bits) - 1


def multiplicative(key: Any, lane_bits: int, slot_bits: Any, multiplier: Any) -> tuple[Any, Any]:
    """The top bits of key × multiplier, modulo the span."""
    return ranges(key * multiplier, lane_bits, slot_bits, multiplier)


HASHES: dict[str, Hash] = {"multiplicative": multiplicative, "modulo": modulo, "range": ranges}
"""An instruction names a hash by its position here."""
