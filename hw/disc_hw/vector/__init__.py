"""The vector unit: everything that is done to reals, one word of elements a cycle."""

from disc_hw.vector.unit import VectorUnit

__all__ = ["VectorUnit"]
