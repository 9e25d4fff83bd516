"""The array's instructions against golden: results, row states, counters and timing."""

import math
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import Any

import cocotb
import numpy as np
from cocotb.triggers import ClockCycles, RisingEdge

from disc.isa import instructions as isa
from disc.isa.buffers import PLANES, Buffer, Geometry
from disc.isa.hashes import HASHES
from disc.numbers.formats import CARRIED_BITS, GROUP, KEY_BLOCK, REAL_BITS, SCORE_BITS, SHORT_BITS, Integers
from disc_hw.array import Array
from disc_hw.array.results import Results
from disc_sim.benches.array_steps import MASK_KINDS, Script, Step
from disc_sim.benches.bench import Pulses, parameters, start
from disc_sim.benches.buffers import BufferModel, from_words, to_words
from disc_sim.benches.commands import pack_command
from disc_sim.benches.streams import Source
from disc_sim.benches.trained_steps import ArrayScript

_READ_BUFFERS = (Buffer.OPERANDS, Buffer.KEYS, Buffer.MASKS, Buffer.PREVIOUS, Buffer.PEAKS)
_COUNTERS = ("working", "useful", "padding", "imbalance", "pairs_kept", "saturations")


def _sliced_cycles(slices: Integers, slots: int, gathering: bool) -> int:
    """By the slicer's docstring, for the `slices` of each row and chunk."""
    total = 0
    for counts in slices.T:
        rows: list[int] = []
        zeros = 0
        for row, count in [*enumerate(counts), (-1, 1)]:
            zeros += count == 0
            for _ in range(count):
                collides = any(other != row and other % PLANES == row % PLANES for other in rows)
                if len(rows) == PLANES or collides or row < 0:
                    total += max(slots * bool(rows), (len(rows) + 2) * gathering) + zeros * gathering
                    rows, zeros = [], 0
                rows.append(row)
    return total


def working_cycles(geometry: Geometry, step: Step, round_trip: int) -> int:
    """A command's cycles by the array's docstring, without its latency."""
    chunks = step.fields["chunks"]
    if step.instruction is isa.MATMUL:
        return step.rows * step.fields["slots"] * chunks
    if step.slices is not None:
        return _sliced_cycles(step.slices, step.fields["slots"], gathering=bool(round_trip))
    pieces = geometry.width // math.gcd(geometry.width, geometry.result_width)
    kept = step.kept.reshape(step.rows, -1, geometry.lanes)
    costs = np.maximum((kept.any(2, keepdims=True) if geometry.lockstep else kept).sum(1), 1)
    lanes, reduced = np.zeros(geometry.lanes, int), [-round_trip] * geometry.slack
    jobs = np.tile(costs, (chunks, 1))
    if step.fields["tail"]:
        before = np.arange(step.rows) + (len(jobs) - step.rows + 1 if step.block_state else 0)
        jobs = np.insert(jobs, before, np.maximum(step.tail_words(geometry, geometry.lockstep), 1), 0)
    for cost in jobs:
        lanes = np.maximum(lanes, reduced[-geometry.slack] + round_trip) + cost
        reduced.append(max(lanes.max(), reduced[-1] + (pieces if step.block_state else 1)))
    return int(reduced[-1])


class _Bench:
    def __init__(self, dut: Any, gap: float) -> None:
        self._dut, self._geometry, self._gap = dut, parameters()["config"].geometry, gap
        self._edge = RisingEdge(dut.clk)
        self._commands = Source(dut, "command", gap=gap)
        self._buffers = {each: BufferModel(dut) for each in _READ_BUFFERS if each in self._geometry.buffers}
        for name, buffer in self._buffers.items():
            buffer.serve_reads(name)
        self._done = Pulses(dut, "done")
        self._counts: Counter[str] = Counter()
        self._number = 0
        cocotb.start_soon(self._count())

    async def run(self, steps: Iterable[Step]) -> None:
        """Two at a time where the ISA allows it, so that the second is offered while the first runs."""
        together: list[Step] = []
        for step in steps:
            if together and (len(together) == 2 or step.loaded is not None or together[0].stored is not None):
                await self._run_together(together)
                together = []
            together.append(step)
        await self._run_together(together)

    async def _run_together(self, steps: list[Step]) -> None:
        geometry, commands, all_parts = self._geometry, [], []
        for step in steps:
            self._number += 1
            parts = {buffer: self._number % geometry.shape(buffer).parts for buffer in Buffer}
            parts[Buffer.KEYS] = parts[Buffer.RESULTS] = (self._number + 1) % 2
            for name, buffer in self._buffers.items():
                buffer.fill(parts[name], step.buffers.get(name, []))
            await self._load_banks(step, parts[Buffer.BANKS])
            await self._load_sums(step, parts[Buffer.SUMS])
            commands.append(
                pack_command(geometry, step.instruction, rows=step.rows, parts=parts, **step.fields)
            )
            all_parts.append(parts)

        what = "; ".join(f"{step.instruction.name} of {step.rows} rows, {step.fields}" for step in steps)
        self._counts.clear()
        finished = len(self._done.cycles) + len(steps)
        await self._commands.send(commands)
        await self._done.reach(finished)
        cycles = self._done.cycles[-1] - self._commands.cycles[-len(steps)]
        # The last step first, since its last words are the ones that an early `done` would miss.
        for step, parts in reversed(list(zip(steps, all_parts, strict=True))):
            await self._check_results(step, parts, what)
        self._check_counts(steps, what)
        least = max(working_cycles(geometry, step, 0) for step in steps)
        most = sum(
            working_cycles(geometry, step, Array.ROUND_TRIP) + parameters()["overhead"] for step in steps
        )
        assert least < cycles and (cycles <= most or self._gap), f"{what}: {cycles} cycles"

    async def _load_banks(self, step: Step, part: int) -> None:
        dut, geometry = self._dut, self._geometry
        batch, plain = geometry.weight_batch, step.instruction in (isa.MATMUL, isa.SLICED)
        dut.banks__enable.value, dut.banks__part.value, dut.banks__batch.value = 1, part, plain
        tail, groups = step.fields.get("tail", 0), geometry.width // GROUP
        for column in range(0, len(step.banks), batch if plain else 1):
            slot, dut.banks__bank.value = divmod(column, geometry.lanes)
            for chunk, words in enumerate(step.banks[[column + n * plain for n in range(batch)]].T):
                address, pieces = tail * geometry.tail_words + chunk * step.fields["slots"] + slot, -1
                data = to_words([words], geometry.operand_bits)[0]
                if tail and chunk == step.fields["chunks"]:
                    address, pieces = slot // geometry.tail_keys, 1 << slot % geometry.tail_keys
                    data = to_words([[words[0]] * groups * batch], geometry.operand_bits // groups)[0]
                dut.banks__address.value, dut.banks__data.value = address, data
                dut.banks__pieces.value = pieces % 2**geometry.tail_keys
                await self._edge
        dut.banks__enable.value = 0

    async def _load_sums(self, step: Step, part: int) -> None:
        if step.loaded is None:
            return
        dut, bits = self._dut, SCORE_BITS if step.instruction is isa.REPLAY else CARRIED_BITS
        dut.sums__enable.value, dut.sums__part.value, dut.sums__scores.value = 1, part, bits == SCORE_BITS
        words, dut.sums__short.value = step.loaded.reshape(-1, self._geometry.lanes_in_word(bits)), step.short
        for address, word in enumerate(to_words(words, SHORT_BITS if step.short else bits)):
            dut.sums__address.value, dut.sums__data.value = address, word
            await self._edge
        dut.sums__enable.value = 0

    async def _count(self) -> None:
        signals = {name: self._dut[name] for name in _COUNTERS}
        while True:
            await self._edge
            self._counts.update({name: int(signal.value) for name, signal in signals.items()})

    async def _read(self, port: str, part: int, addresses: Iterable[int]) -> list[int]:
        dut, words = self._dut, []
        dut[f"{port}__enable"].value, dut[f"{port}__part"].value = 1, part
        for address in chain(addresses, [0]):
            dut[f"{port}__address"].value = address
            await self._edge
            words.append(int(dut[f"{port}__data"].value))
        dut[f"{port}__enable"].value = 0
        return words[1:]

    async def _check_results(self, step: Step, parts: dict[Buffer, int], what: str) -> None:
        geometry, part = self._geometry, parts[Buffer.RESULTS]
        if step.stored is not None:
            size, bits = geometry.lanes_in_word(CARRIED_BITS), SHORT_BITS if step.short else CARRIED_BITS
            self._dut.stored_sums__results_part.value, self._dut.stored_sums__short.value = part, step.short
            self._dut.stored_sums__fetch.value = 1
            words = await self._read("stored_sums", parts[Buffer.SUMS], range(step.stored.size // size))
            await self._edge
            words = [*words[1:], int(self._dut.stored_sums__data.value)]  # the fetch takes a cycle more
            np.testing.assert_array_equal(
                from_words(words, bits, size).ravel(), step.stored.ravel() % 2**bits, what
            )
            await ClockCycles(self._dut.clk, Results.LATENCY + 1)
        if step.results is not None:
            addresses = reversed(range(step.results.size // geometry.vector_width))
            words = (await self._read("results", part, addresses))[::-1]
            got = from_words(words, REAL_BITS, geometry.vector_width).reshape(step.results.shape)
            np.testing.assert_array_equal(np.where(step.results < 0, -1, got), step.results, what)
        if state := step.block_state:
            expected = (state.peak % 2**SCORE_BITS | state.total << SCORE_BITS).tolist()
            assert await self._read("block_state", part, range(step.rows)) == expected, what

    def _check_counts(self, steps: list[Step], what: str) -> None:
        geometry, counts = self._geometry, self._counts.copy()
        products = counts.pop("working") * geometry.lanes * geometry.width * PLANES
        assert counts["useful"] + counts["padding"] + counts.pop("imbalance") == products, what
        assert +counts == sum(
            (Counter(step.counters | step.products(geometry)) for step in steps), Counter()
        ), what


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
@cocotb.parametrize(mask=MASK_KINDS)
async def packs_the_tails_of_heads(dut: Any, mask: str) -> None:
    script, repeats = _script(14 + MASK_KINDS.index(mask)), range(parameters()["repeats"])
    await _run(dut, (script.attend("multiplicative", mask, tail=True) for _ in repeats))


@cocotb.test()
async def changes_mode_with_gaps(dut: Any) -> None:
    script = _script(11)
    pairs = ((script.matmul(), script.attend("multiplicative", mask, 9)) for mask in MASK_KINDS)
    await _run(dut, chain.from_iterable(pairs), gap=0.9)


@cocotb.test()
@cocotb.parametrize(bits=[None, 0, 2, 4, 8])
async def adds_sliced_differences(dut: Any, bits: int | None) -> None:
    script = _script(12)
    await _run(
        dut, (script.sliced(bits) for _ in range(parameters()["repeats"] * (3 if bits is None else 1)))
    )


@cocotb.test()
@cocotb.parametrize(mask=["random", "sparse", "empty"])
async def packs_and_replays_scores(dut: Any, mask: str) -> None:
    script = _script(13)
    tails = (number % 2 == 0 for number in range(parameters()["repeats"]))
    await _run(dut, (script.attend("modulo", mask, packed=True, tail=tail) for tail in tails))


@cocotb.test()
async def takes_a_trained_models_activations(dut: Any) -> None:
    script = ArrayScript(parameters()["config"].geometry, 20, parameters()["activations"])
    rounds = (
        (
            script.matmul(),
            script.sliced(None),
            script.attend("multiplicative", "none", tail=True),
            script.attend("modulo", "random", packed=True),
        )
        for _ in range(parameters()["repeats"])
    )
    await _run(dut, chain.from_iterable(rounds))
