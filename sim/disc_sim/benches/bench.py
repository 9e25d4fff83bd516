"""What every bench needs: its parameters, a clock and a reset.

    @cocotb.test()
    async def adds(dut):
        config = parameters()["config"]
        await start(dut)  # first: it drives every input low
        done = Pulses(dut, "done")
        ...
        await done.reach(3)

All helpers sample at the clock's rising edge, which shows the values from before it, and drive
just after it. Everything that they start ends with the test.
"""

import os
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import ClockCycles, RisingEdge

from disc_sim.benches.runner import SETTINGS_VARIABLE

PERIOD_NS = 10
PATIENCE = 20_000
"""Cycles that a helper waits for one event before it fails the test."""


@cache
def _settings() -> dict[str, Any]:
    return pickle.loads(Path(os.environ[SETTINGS_VARIABLE]).read_bytes())


def parameters() -> dict[str, Any]:
    """What was given to `run_bench`."""
    return _settings()["parameters"]


async def start(dut: Any) -> None:
    """Drive every input low, start the clock and reset the design."""
    for name in _settings()["inputs"]:
        dut[name].value = 0
    dut.rst.value = 1
    Clock(dut.clk, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
    await RisingEdge(dut.clk)


def cycle() -> int:
    """The time in cycles."""
    return int(get_sim_time("ns")) // PERIOD_NS


async def until(dut: Any, condition: Callable[[], object], what: str, patience: int = PATIENCE) -> None:
    """Wait for rising edges until `condition` holds, which may be at once."""
    edge = RisingEdge(dut.clk)
    for _ in range(patience):
        if condition():
            return
        await edge
    assert condition(), f"waited {patience} cycles for {what}"


class Pulses:
    """Records the cycles in which a signal is high, and calls `on_pulse` in each."""

    def __init__(self, dut: Any, name: str, on_pulse: Callable[[], object] | None = None) -> None:
        self.cycles: list[int] = []
        self._dut, self._name, self._on_pulse = dut, name, on_pulse
        cocotb.start_soon(self._watch())

    async def reach(self, count: int, patience: int = PATIENCE) -> None:
        """Wait until there have been `count` pulses in all."""
        while (seen := len(self.cycles)) < count:
            what = f"pulse {seen + 1} of {self._name}"
            await until(self._dut, lambda seen=seen: len(self.cycles) > seen, what, patience)

    async def _watch(self) -> None:
        edge, signal = RisingEdge(self._dut.clk), self._dut[self._name]
        while True:
            await edge
            if signal.value:
                self.cycles.append(cycle())
                if self._on_pulse:
                    self._on_pulse()
