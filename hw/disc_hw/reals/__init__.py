"""Arithmetic on the 16-bit reals. The units are pipelines without handshakes, and work on codes."""

from disc_hw.reals.arithmetic import Adder, Arithmetic, Multiplier
from disc_hw.reals.conversion import FromInteger, from_integer

__all__ = ["Adder", "Arithmetic", "FromInteger", "Multiplier", "from_integer"]
