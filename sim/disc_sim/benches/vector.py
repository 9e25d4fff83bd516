"""Every instruction of the vector unit against golden: its words, counters, reads and timing."""

import random
from collections import Counter, deque
from collections.abc import Iterable
from typing import Any

import cocotb
from cocotb.triggers import RisingEdge

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.numbers.formats import GROUP
from disc_hw.vector.decoder import READ_BUFFERS
from disc_sim.benches.bench import cycle, parameters, start, until
from disc_sim.benches.buffers import BufferModel
from disc_sim.benches.commands import pack_command
from disc_sim.benches.streams import Source
from disc_sim.benches.trained_steps import VectorScript
from disc_sim.benches.vector_steps import Script, Step

_USES = (
    "finish",
    "add",
    "quantise",
    "layer_norm",
    "rms_norm",
    "rotate",
    "softmax",
    "copy",
    "select",
)


def promised_latency(step: Step, geometry: Geometry) -> int:
    """As the unit's docstring gives it."""
    last, quantise = step.fields.get("last"), step.fields.get("quantise")
    steps = GROUP // geometry.vector_elements
    gathering = steps if steps > 1 else 0
    beyond_pieces = {
        isa.FINISH: 23 + gathering if quantise else 19,
        isa.ADD: 19,
        isa.QUANTISE: 23 + gathering,
        isa.MEASURE: (48 if last else 28) + gathering,
        isa.NORMALISE: 23 + gathering if quantise else 19,
        isa.ROTATE: 23 + gathering,
        isa.WEIGH: 13,
        isa.MERGE: 23 + gathering if last else 19,
        isa.COMPARE: 21,
        isa.THRESHOLD: 4,
    }
    return step.words * geometry.vector_fold + beyond_pieces.get(step.instruction, 3)


def _held_places(step: Step) -> list[tuple[int, ...]]:
    return [divmod(step.address + word, 2)[::-1] for word in range(step.words)]


class _Bench:
    def __init__(self, dut: Any, gap: float) -> None:
        self._dut, self._geometry = dut, parameters()["config"].geometry
        self._commands = Source(dut, "command", gap=gap)
        self._buffers = {name: BufferModel(dut) for name in (*map(str, READ_BUFFERS), "block_state")}
        for name, buffer in self._buffers.items():
            buffer.serve_reads(name)
        self._out = BufferModel(dut)
        self._out.record_writes("out")
        self._held = BufferModel(dut)
        self._held.record_writes("held_sums")
        self._running: deque[tuple[Step, dict[Buffer, int]]] = deque()
        cocotb.start_soon(self._watch())

    async def run(self, steps: Iterable[Step]) -> None:
        """Each command is offered while the one before it runs, in the buffers' other parts."""
        choices = random.Random(1)
        parts = {buffer: choices.randrange(2) for buffer in (*READ_BUFFERS, Buffer.OUT)}
        for step in steps:
            parts = {buffer: 1 - part for buffer, part in parts.items()}
            if step.instruction is isa.MERGE or (
                self._running and self._running[-1][0].instruction is isa.MERGE
            ):
                await until(self._dut, lambda: not self._running, "all of addend to be free")
            for buffer in READ_BUFFERS:
                self._buffers[buffer].fill(parts[buffer], step.buffers.get(buffer, []))
            if step.instruction is isa.MERGE:
                self._buffers[Buffer.ADDEND].words = dict(
                    zip(_held_places(step), step.buffers[Buffer.ADDEND], strict=True)
                )
            self._buffers["block_state"].fill(parts[Buffer.RESULTS], step.block_states)
            self._running.append((step, parts))
            values = dict(rows=step.rows, address=step.address, **step.fields)
            await self._commands.send([pack_command(self._geometry, step.instruction, parts=parts, **values)])
        await until(self._dut, lambda: not self._running, "the last command")

    async def _watch(self) -> None:
        dut, edge = self._dut, RisingEdge(self._dut.clk)
        counters = {name: dut[f"{name}__enable"] for name in self._buffers}
        counters |= {"selected": dut.selected}
        counts: Counter[str] = Counter()
        while True:
            await edge
            counts["saturations"] += int(dut.saturations.value)  # the last ones come with `done`
            if dut.done.value:
                assert dut.command__ready.value
                self._check(*self._running.popleft(), +counts)
                counts.clear()
            counts.update({name: int(signal.value) for name, signal in counters.items()})

    def _check(self, step: Step, parts: dict[Buffer, int], counts: Counter[str]) -> None:
        what = f"{step.instruction.name} of {step.rows} rows, {step.fields}"
        if step.holds_sums:
            target, got = self._held, [self._held.words.pop(place) for place in _held_places(step)]
        else:
            target, got = self._out, self._out.take(parts[Buffer.OUT])
        assert not self._out.words and not self._held.words, f"{what}: wrote to the wrong place"
        assert len(got) == len(step.out) == len(target.write_cycles), f"{what}: wrote {len(got)} words"
        assert all(written < cycle() for written in target.write_cycles), f"{what}: done came early"
        target.writes.clear()
        for index, (word, expected) in enumerate(zip(got, step.out, strict=True)):
            cared = step.cared[index] if step.cared else -1
            assert word & cared == expected, f"{what}: word {index} is\n{word:x}, not\n{expected:x}"

        reads = [str(use.buffer) for use in step.instruction.reads if use.applies(step.fields)]
        expected_counts = Counter(dict.fromkeys(reads, step.words))
        expected_counts["saturations"] = step.saturations
        expected_counts["block_state"] = len(step.block_states)
        if step.instruction is isa.LIST:
            assert self._dut.count.value == len(step.out), f"{what}: wrong count"
            expected_counts["selected"] = len(step.out) * step.fields["moved"]
        assert counts == +expected_counts, what

        taken = max(taken for taken in self._commands.cycles[-2:] if taken < cycle())
        assert cycle() - taken == promised_latency(step, self._geometry), (
            f"{what}: took {cycle() - taken} cycles"
        )


async def _run(dut: Any, uses: Iterable[str], gap: float, seed: int) -> None:
    await start(dut)
    script = Script(parameters()["config"].geometry, seed)
    await _Bench(dut, gap).run(step for use in uses for step in getattr(script, use)())


@cocotb.test()
@cocotb.parametrize(use=_USES)
async def matches_golden(dut: Any, use: str) -> None:
    await _run(dut, [use] * parameters()["repeats"], gap=0, seed=1)


@cocotb.test()
async def instructions_mix_with_gaps(dut: Any) -> None:
    await _run(dut, random.Random(2).choices(_USES, k=4 * parameters()["repeats"]), gap=0.97, seed=2)


@cocotb.test()
async def reaches_every_gelu_entry(dut: Any) -> None:
    await _run(dut, ["gelu_table"], gap=0, seed=3)


@cocotb.test()
async def holds_the_largest_moments(dut: Any) -> None:
    await _run(dut, ["widest_layer_norm"], gap=0, seed=4)


@cocotb.test()
async def holds_the_largest_total(dut: Any) -> None:
    await _run(dut, ["long_softmax"], gap=0, seed=5)


@cocotb.test()
async def takes_a_trained_models_activations(dut: Any) -> None:
    await start(dut)
    script = VectorScript(parameters()["config"].geometry, 6, parameters()["activations"])
    await _Bench(dut, gap=0).run(step for use in 2 * _USES for step in getattr(script, use)())
