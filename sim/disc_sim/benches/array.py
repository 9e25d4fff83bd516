"""The array's three instructions against golden: results, row states, counters and timing.

As on the chip, the banks are loaded and the results are read while other commands run.
"""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any

import cocotb
import numpy as np
from cocotb.queue import Queue
from cocotb.triggers import RisingEdge

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.isa.hashes import HASHES
from disc.numbers.formats import KEY_BLOCK, REAL_BITS, SCORE_BITS
from disc_hw.array import Array
from disc_sim.benches.array_steps import MASK_KINDS, Script, Step
from disc_sim.benches.bench import cycle, parameters, start, until
from disc_sim.benches.buffers import BufferModel, from_words
from disc_sim.benches.commands import pack_command
from disc_sim.benches.streams import Source

_READ_BUFFERS = (Buffer.OPERANDS, Buffer.KEYS, Buffer.MASKS)
_COUNTERS = ("multiplied", "pairs_kept", "saturations")


def working_cycles(geometry: Geometry, step: Step, round_trip: int) -> int:
    """A command's cycles by the array's docstring, without its latency."""
    chunks = step.fields["chunks"]
    if step.instruction is isa.MATMUL:
        return step.rows * step.fields["slots"] * chunks
    pieces = geometry.width // math.gcd(geometry.width, geometry.result_width)
    costs = np.maximum(step.kept.reshape(step.rows, -1, geometry.lanes).sum(1), 1)
    lanes, reduced = np.zeros(geometry.lanes, int), [-round_trip] * geometry.slack
    for cost in np.tile(costs, (chunks, 1)):
        lanes = np.maximum(lanes, reduced[-geometry.slack] + round_trip) + cost
        reduced.append(max(lanes.max(), reduced[-1] + (pieces if step.instruction is isa.MIX else 1)))
    return int(reduced[-1])


class _Bench:
    def __init__(self, dut: Any, gap: float) -> None:
        self._dut, self._geometry = dut, parameters()["config"].geometry
        self._edge = RisingEdge(dut.clk)
        self._commands = Source(dut, "command", gap=gap)
        self._buffers = {buffer: BufferModel(dut) for buffer in _READ_BUFFERS}
        for name, buffer in self._buffers.items():
            buffer.serve_reads(name)
        self._finished: Queue[tuple[int, Counter[str]]] = Queue()
        self._unchecked: list[tuple[Step, int]] = []
        cocotb.start_soon(self._count())
        cocotb.start_soon(self._check())

    async def run(self, steps: Iterable[Step]) -> None:
        for number, step in enumerate(steps):
            parts = {buffer: number % self._geometry.shape(buffer).parts for buffer in Buffer}
            parts[Buffer.KEYS] = parts[Buffer.RESULTS] = (number + 1) % 2
            for name, buffer in self._buffers.items():
                buffer.fill(parts[name], step.buffers.get(name, []))
            await self._load_banks(step, parts[Buffer.BANKS])
            await until(self._dut, lambda: len(self._unchecked) < 2, "a free part of the results")
            self._unchecked.append((step, parts[Buffer.RESULTS]))
            command = pack_command(
                self._geometry, step.instruction, rows=step.rows, parts=parts, **step.fields
            )
            await self._commands.send([command])
        await until(self._dut, lambda: not self._unchecked, "the last command")

    async def _load_banks(self, step: Step, part: int) -> None:
        dut = self._dut
        dut.banks__enable.value, dut.banks__part.value = 1, part
        for (column, chunk), word in np.ndenumerate(step.banks):
            slot, dut.banks__bank.value = divmod(column, self._geometry.lanes)
            dut.banks__address.value, dut.banks__data.value = chunk * step.fields["slots"] + slot, word
            await self._edge
        dut.banks__enable.value = 0

    async def _count(self) -> None:
        signals = {name: self._dut[name] for name in _COUNTERS}
        counts: Counter[str] = Counter()
        while True:
            await self._edge
            counts.update({name: int(signal.value) for name, signal in signals.items()})
            if self._dut.done.value:
                taken = max(taken for taken in self._commands.cycles[-2:] if taken < cycle())
                self._finished.put_nowait((cycle() - taken, +counts))
                counts.clear()

    async def _read(self, port: str, part: int, addresses: Iterable[int]) -> list[int]:
        dut, words = self._dut, []
        dut[f"{port}__enable"].value, dut[f"{port}__part"].value = 1, part
        for address in chain(addresses, [0]):
            dut[f"{port}__address"].value = address
            await self._edge
            words.append(int(dut[f"{port}__data"].value))
        dut[f"{port}__enable"].value = 0
        return words[1:]

    async def _check(self) -> None:
        geometry, overhead = self._geometry, parameters()["overhead"]
        while True:
            cycles, counts = await self._finished.get()
            step, part = self._unchecked[0]
            what = f"{step.instruction.name} of {step.rows} rows, {step.fields}"
            multiplied = int(step.kept.sum()) * step.fields["chunks"]
            assert counts == +Counter(multiplied=multiplied, **step.counters), what
            least, most = (working_cycles(geometry, step, trip) for trip in (0, Array.ROUND_TRIP))
            assert least < cycles <= most + overhead, what

            if step.results is not None:
                # Backward, since the last words are the ones that an early `done` would miss.
                addresses = reversed(range(step.results.size // geometry.vector_width))
                words = (await self._read("results", part, addresses))[::-1]
                got = from_words(words, REAL_BITS, geometry.vector_width).reshape(step.results.shape)
                np.testing.assert_array_equal(np.where(step.results < 0, -1, got), step.results, what)
            if state := step.block_state:
                expected = (state.peak % 2**SCORE_BITS | state.total << SCORE_BITS).tolist()
                assert await self._read("block_state", part, range(step.rows)) == expected, what
            self._unchecked.pop(0)


async def _run(dut: Any, scripts: Iterable[Iterable[Step]], gap: float = 0) -> None:
    await start(dut)
    await _Bench(dut, gap).run(chain.from_iterable(scripts))


def _script(seed: int) -> Script:
    return Script(parameters()["config"].geometry, seed)


@cocotb.test()
async def multiplies_matrices(dut: Any) -> None:
    script = _script(1)
    await _run(dut, [script.full_matmul(), *(script.matmul() for _ in range(4 * parameters()["repeats"]))])


@cocotb.test()
async def sums_extremes_exactly(dut: Any) -> None:
    await _run(dut, [_script(2).extreme_matmul()])


@cocotb.test()
@cocotb.parametrize(mask=MASK_KINDS)
async def attends(dut: Any, mask: str) -> None:
    script = _script(3 + MASK_KINDS.index(mask))
    await _run(dut, (script.attend(name, mask) for name in list(HASHES) * parameters()["repeats"]))


@cocotb.test()
async def attends_to_a_full_block(dut: Any) -> None:
    script = _script(10)
    extreme = script.attend("modulo", "none", KEY_BLOCK, extreme=True)
    await _run(dut, [extreme, *(script.attend(name, "random", KEY_BLOCK) for name in HASHES)])


@cocotb.test()
async def changes_mode_with_gaps(dut: Any) -> None:
    script = _script(11)
    pairs = ((script.matmul(), script.attend("multiplicative", mask, 9)) for mask in MASK_KINDS)
    await _run(dut, chain.from_iterable(pairs), gap=0.9)
