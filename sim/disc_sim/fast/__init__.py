"""The C++ harness: the design, a clock and a memory in one shared library."""

from disc_sim.fast.binding import FastHarness

__all__ = ["FastHarness"]
