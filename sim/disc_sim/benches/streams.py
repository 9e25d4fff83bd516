"""The two ends of an `amaranth.lib.stream`. Payloads are integers.

    sink = Sink(dut, "o", stall=0.5, seed=2)
    await Source(dut, "i", gap=0.5, seed=1).send(items)
    assert await sink.receive(len(items)) == expected

A nested port's name is its path, as in "load__command".
"""

import random
from collections.abc import Iterable
from typing import Any

import cocotb
from cocotb.triggers import RisingEdge

from disc_sim.benches.bench import PATIENCE, cycle, until


class _End:
    def __init__(self, dut: Any, name: str, seed: int) -> None:
        self.cycles: list[int] = []
        """The cycle of each transfer."""
        self._dut, self._name = dut, name
        self._valid, self._ready = dut[f"{name}__valid"], dut[f"{name}__ready"]
        self._payload = dut[f"{name}__payload"]
        self._edge = RisingEdge(dut.clk)
        self._random = random.Random(f"{name} {seed}")


class Source(_End):
    """Offers items. In each cycle between them it stays idle with probability `gap`."""

    def __init__(self, dut: Any, name: str, *, gap: float = 0.0, seed: int = 0) -> None:
        super().__init__(dut, name, seed)
        self._gap = gap
        self._valid.value = 0

    async def send(self, items: Iterable[int], patience: int = PATIENCE) -> None:
        """Returns when the last item has been taken."""
        for item in items:
            while self._random.random() < self._gap:
                self._rest()
                await self._edge
            self._valid.value, self._payload.value = 1, int(item)
            await self._edge
            await until(self._dut, lambda: self._ready.value, f"{self._name} to be ready", patience)
            self.cycles.append(cycle())
        self._rest()

    def _rest(self) -> None:
        # Noise exposes a unit that reads the payload after it has taken it.
        self._valid.value, self._payload.value = 0, self._random.getrandbits(len(self._payload))


class Sink(_End):
    """Takes items, stalling with probability `stall`, and checks that a stalled item holds."""

    def __init__(self, dut: Any, name: str, *, stall: float = 0.0, seed: int = 0) -> None:
        super().__init__(dut, name, seed)
        self.items: list[int] = []
        """What has arrived and has not been `receive`d."""
        cocotb.start_soon(self._take(stall))

    async def receive(self, count: int, patience: int = PATIENCE) -> list[int]:
        """The next `count` items."""
        while (seen := len(self.items)) < count:
            what = f"item {seen + 1} of {count} from {self._name}"
            await until(self._dut, lambda seen=seen: len(self.items) > seen, what, patience)
        received, self.items = self.items[:count], self.items[count:]
        return received

    async def _take(self, stall: float) -> None:
        held = None
        while True:
            self._ready.value = ready = self._random.random() >= stall
            await self._edge
            offered = int(self._payload.value) if self._valid.value else None
            assert held is None or offered == held, f"{self._name} changed while it was stalled"
            held = None if ready else offered
            if ready and offered is not None:
                self.items.append(offered)
                self.cycles.append(cycle())
