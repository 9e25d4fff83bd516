"""The `Multicast` between cores and memories that stall at random. Parameter: `config`."""

import random
from collections import deque
from typing import Any, NamedTuple

import cocotb
from cocotb.triggers import ClockCycles, RisingEdge

from disc_hw.fabric import Multicast
from disc_sim.benches.bench import cycle, parameters, start, until


class _Read(NamedTuple):
    address: int
    length: int
    axes: int

    @property
    def beats(self) -> list[tuple[int, bool]]:
        """The memory's data tells which beat it is."""
        return [(self.address + beat, beat == self.length) for beat in range(self.length + 1)]


class _Bench:
    def __init__(self, dut: Any, stall: float) -> None:
        self._dut, self._stall, self._random = dut, stall, random.Random(stall)
        self.cores = range(2)
        self.received: list[list[tuple[int, bool]]] = [[] for _ in self.cores]
        self.passed: list[list[_Read]] = [[] for _ in self.cores]
        for core in self.cores:
            cocotb.start_soon(self._answer(core))
            cocotb.start_soon(self._receive(core))

    async def run(self, reads: list[list[_Read]]) -> None:
        """Every core must get the beats of its own reads, in order."""
        for core, own in enumerate(reads):
            cocotb.start_soon(self._request(core, own))
        expected = [[beat for read in own for beat in read.beats] for own in reads]
        await until(self._dut, lambda: list(map(len, self.received)) == list(map(len, expected)), "all beats")
        assert self.received == expected

    def _goes(self) -> bool:
        return self._random.random() >= self._stall

    async def _request(self, core: int, reads: list[_Read]) -> None:
        dut, name, edge = self._dut, f"cores__{core}__", RisingEdge(self._dut.clk)
        for made, read in enumerate(reads):
            while (
                not self._goes()
                or made - sum(last for _, last in self.received[core]) >= parameters()["config"].bursts
            ):
                await edge
            for field, value in zip(("araddr", "arlen", "axes", "arvalid"), (*read, 1), strict=True):
                dut[name + field].value = value
            await edge
            await until(dut, lambda: dut[name + "arready"].value, "a request to be taken")
            dut[name + "arvalid"].value = 0

    async def _receive(self, core: int) -> None:
        dut, name = self._dut, f"cores__{core}__"
        while True:
            dut[name + "rready"].value = ready = self._goes()
            await RisingEdge(dut.clk)
            if ready and dut[name + "rvalid"].value:
                self.received[core].append((int(dut[name + "rdata"].value), bool(dut[name + "rlast"].value)))

    async def _answer(self, core: int) -> None:
        dut, name, beats, offering = self._dut, f"ports__{core}__", deque[tuple[int, bool]](), False
        while True:
            dut[name + "arready"].value = ready = self._goes()
            dut[name + "rvalid"].value = offering = offering or (bool(beats) and self._goes())
            if offering:
                dut[name + "rdata"].value, dut[name + "rlast"].value = beats[0]
            await RisingEdge(dut.clk)
            if offering and dut[name + "rready"].value:
                offering, _ = False, beats.popleft()
            if ready and dut[name + "arvalid"].value:
                read = _Read(*(int(dut[name + field].value) for field in ("araddr", "arlen", "axes")))
                self.passed[core].append(read)
                beats += read.beats


@cocotb.test()
@cocotb.parametrize(stall=[0.0, 0.3, 0.8])
async def makes_each_shared_read_once(dut: Any, stall: float) -> None:
    await start(dut)
    bench, pick = _Bench(dut, stall), random.Random(1)

    def read(shared: bool) -> _Read:
        return _Read(pick.getrandbits(24), pick.choice([0, 0, 1, 7]), pick.getrandbits(7) << 1 | shared)

    reads: list[list[_Read]] = [[] for _ in bench.cores]
    for shared in (read(True) for _ in range(60)):
        for own in reads:
            own += [*(read(False) for _ in range(pick.choice([0, 0, 1, 3]))), shared]
    await bench.run(reads)
    for core, own in enumerate(reads):
        made = (each for each in own if core == 0 or not each.axes & 1)
        assert bench.passed[core] == [each._replace(axes=each.axes >> 1) for each in made]


@cocotb.test()
async def spreads_a_beat_each_cycle(dut: Any) -> None:
    await start(dut)
    bench, began = _Bench(dut, 0), cycle()
    await bench.run([[_Read(256 * number, 1, 1) for number in range(50)] for _ in bench.cores])
    assert cycle() - began <= 100 + Multicast.LATENCY + 3


@cocotb.test()
async def lets_reads_that_differ_pass_only_on_a_halt(dut: Any) -> None:
    await start(dut)
    bench = _Bench(dut, 0)
    running = cocotb.start_soon(bench.run([[_Read(64, int(core == 1), 1)] for core in bench.cores]))
    await ClockCycles(dut.clk, 50)
    assert not any(bench.passed)
    dut.halt.value = 1
    await running
