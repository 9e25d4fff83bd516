"""A memory, stalls and protocol checks round cocotbext-axi's models."""

import logging
import random
from collections.abc import Iterator
from typing import Any

import cocotb
import numpy as np
from cocotb.queue import Queue
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiBus, AxiRam
from numpy.typing import NDArray

from disc.isa.instructions import ADDRESS_BITS
from disc_sim.benches.bench import cycle

_OWN_LATENCY = 2  # of cocotbext-axi's slaves
_PAYLOADS = {"ar": ("addr", "len"), "aw": ("addr", "len"), "w": ("data", "strb", "last"), "r": (), "b": ()}


def channels(model: Any) -> dict[str, Any]:
    """The five channels of one of cocotbext-axi's masters or slaves, by name."""
    sides = {name: model.read_if if "r" in name else model.write_if for name in _PAYLOADS}
    return {name: getattr(side, f"{name}_channel") for name, side in sides.items()}


class Window:
    """`contents` at bus address `base`, for an `AxiRam`, which answers SLVERR outside it."""

    def __init__(self, contents: NDArray[np.uint8], base: int) -> None:
        self.contents, self._base = contents, base
        self.stray_address: int | None = None

    def __len__(self) -> int:
        return 1 << ADDRESS_BITS

    def __getitem__(self, span: slice) -> bytes:
        return self._view(span).tobytes()

    def __setitem__(self, span: slice, data: bytes) -> None:
        self._view(span)[:] = np.frombuffer(data, np.uint8)

    def _view(self, span: slice) -> NDArray[np.uint8]:
        if self._base <= span.start and span.stop <= self._base + len(self.contents):
            return self.contents[span.start - self._base : span.stop - self._base]
        if self.stray_address is None:
            self.stray_address = span.start
        raise IndexError(span.start)


def attach_ram(dut: Any, prefix: str, window: Window) -> AxiRam:
    """An `AxiRam` on the signals whose names are `prefix`, an underscore and AXI's own."""
    logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)  # or it logs every burst
    ram = AxiRam(AxiBus.from_prefix(dut, prefix), dut.clk, mem=window)
    # It would take two requests at a time, and leave the master's queues untried.
    for name in ("ar", "aw", "b"):
        channels(ram)[name].queue_occupancy_limit = -1
    return ram


def delay_answers(dut: Any, ram: AxiRam, latency: int, beat_cycles: int) -> None:
    """Send read beats and write responses after about `latency` cycles, and beats `beat_cycles` apart."""

    def delay(channel: Any, spacing: int) -> None:
        line: Queue[tuple[int, Any]] = Queue()
        send = channel.send

        async def forward() -> None:
            earliest = 0
            while True:
                due, answer = await line.get()
                if (wait := max(due, earliest) - cycle()) > 0:
                    await ClockCycles(dut.clk, wait)
                earliest = cycle() + spacing
                await send(answer)

        channel.send = lambda answer: line.put((cycle() + latency - _OWN_LATENCY, answer))
        cocotb.start_soon(forward())

    delay(channels(ram)["r"], beat_cycles)
    delay(channels(ram)["b"], 1)


def set_pauses(model: Any, share: float, seed: int, beat_cycles: int = 1) -> None:
    """Pause each channel in about this share of the cycles, now and then for long.

    Written beats also move in only one cycle of every `beat_cycles`.
    """

    def pauses(pick: random.Random, period: int) -> Iterator[bool]:
        while True:
            paused = pick.random() < share
            for _ in range(pick.randrange(64) if pick.random() < 0.02 else 1):
                yield from [paused] + [True] * (period - 1)

    for name, channel in channels(model).items():
        period = beat_cycles if name == "w" else 1
        if share or period > 1:
            channel.set_pause_generator(pauses(random.Random(f"{name} {seed}"), period))


def watch_master(dut: Any, prefix: str, most_bursts: int) -> dict[str, list[int]]:
    """Check what cocotbext-axi does not. Returns growing lists of the cycles of each channel's transfers.

    A stalled request or beat must hold, bytes without a strobe must be zero, and at most
    `most_bursts` may be in flight each way.
    """
    transfers: dict[str, list[int]] = {name: [] for name in _PAYLOADS}
    signals = {
        name: [dut[prefix + name + field] for field in ("valid", "ready", *fields)]
        for name, fields in _PAYLOADS.items()
    }

    async def watch() -> None:
        edge, stalled, reads_ended = RisingEdge(dut.clk), {}, 0
        while True:
            await edge
            for name, (valid, ready, *fields) in signals.items():
                offered = [int(field.value) for field in fields] if valid.value else None
                assert stalled.pop(name, offered) == offered, f"{name} changed while it was stalled"
                if offered is None:
                    continue
                if not ready.value:
                    stalled[name] = offered
                    continue
                transfers[name].append(cycle())
                if name == "r":
                    reads_ended += int(dut[f"{prefix}rlast"].value)
                if name == "w":
                    data, strobes, _ = offered
                    contents = data.to_bytes(len(fields[1]), "little")
                    assert not any(byte for n, byte in enumerate(contents) if not strobes >> n & 1)
            assert len(transfers["ar"]) - reads_ended <= most_bursts
            assert len(transfers["aw"]) - len(transfers["b"]) <= most_bursts

    cocotb.start_soon(watch())
    return transfers
