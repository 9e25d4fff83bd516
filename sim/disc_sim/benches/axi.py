"""Stalls and protocol checks round cocotbext-axi's models."""

import random
from collections.abc import Iterator
from typing import Any

import cocotb
from cocotb.triggers import RisingEdge

from disc_sim.benches.bench import cycle

_PAYLOADS = {"ar": ("addr", "len"), "aw": ("addr", "len"), "w": ("data", "strb", "last"), "r": (), "b": ()}


def channels(model: Any) -> dict[str, Any]:
    """The five channels of one of cocotbext-axi's masters or slaves, by name."""
    sides = {name: model.read_if if "r" in name else model.write_if for name in _PAYLOADS}
    return {name: getattr(side, f"{name}_channel") for name, side in sides.items()}


def allow_any_backlog(slave: Any) -> None:
    """cocotbext-axi's slaves take two requests at a time, which would leave a master's queues untried."""
    for name in ("ar", "aw", "b"):
        channels(slave)[name].queue_occupancy_limit = -1


def pause_at_random(model: Any, share: float, seed: int) -> None:
    """Pause each channel in about this share of the cycles, now and then for long."""

    def pauses(pick: random.Random) -> Iterator[bool]:
        while True:
            yield from [pick.random() < share] * (pick.randrange(64) if pick.random() < 0.02 else 1)

    if share:
        for name, channel in channels(model).items():
            channel.set_pause_generator(pauses(random.Random(f"{name} {seed}")))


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
