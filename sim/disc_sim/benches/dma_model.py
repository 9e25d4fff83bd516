"""What the DMA should do, in NumPy, and the drivers that check it."""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cocotb.triggers import ClockCycles
from numpy.typing import NDArray

from disc.config import Config
from disc.isa import instructions as isa
from disc.isa.buffers import FETCH_INSTRUCTIONS, Buffer
from disc.isa.hashes import HASHES, modulo
from disc.isa.instructions import PAGE_BYTES, Instruction, Unit
from disc.numbers.formats import KEY_BLOCK, ceil_div
from disc_hw.ports import WINDOW
from disc_sim.benches.axi import Window, attach_ram, channels, set_pauses, watch_master
from disc_sim.benches.bench import Pulses, cycle, parameters, until
from disc_sim.benches.buffers import BufferModel
from disc_sim.benches.commands import pack_command
from disc_sim.benches.streams import Source

BASE = 0x12_FFFF_0000  # the memory lies across a multiple of 4 GiB
MEMORY_BYTES = 1 << 20
STORES_START = MEMORY_BYTES // 2  # loads stay below, so that they may run beside stores
INDEX_LIMIT = 64

_OF_SUMS = {isa.LOAD_SUMS: 4, isa.STORE_SUMS: 4, isa.LOAD_SHORT_SUMS: 2, isa.STORE_SHORT_SUMS: 2}
"""The bytes of a sum."""

Places = dict[tuple[int, ...], int]


@dataclass
class Transfer:
    instruction: Instruction
    rows: int
    address: int
    stride: int
    row_bytes: int
    part: int = 0
    indices_part: int | None = None
    placement: dict[str, int] = field(default_factory=dict)
    joined: bool = False
    held_row: int = 0

    @property
    def buffer(self) -> Buffer:
        return self.instruction.writes[0].buffer if self.instruction.writes else Buffer.OUT


class Bench:
    def __init__(self, dut: Any, seed: int, gap: float = 0.0) -> None:
        self.dut = dut
        self.config: Config = parameters()["config"]
        self.geometry = self.config.geometry
        self.random = random.Random(seed)
        self.memory = np.random.default_rng(seed).integers(0, 256, MEMORY_BYTES, np.uint8)
        self.indices: dict[int, list[int]] = {}
        self.loads = [
            each for each in isa.instructions_of(self.geometry, Unit.LOAD) if each is not isa.LOAD_INDICES
        ]
        self.stores = isa.instructions_of(self.geometry, Unit.STORE)
        self.buffers = {load.writes[0].buffer: BufferModel(dut) for load in self.loads}
        for buffer, model in self.buffers.items():
            model.record_writes(buffer)
        self.out, self.sums = BufferModel(dut), BufferModel(dut)
        self.out.serve_reads("out")
        if self.config.slicing:
            self.sums.serve_reads("stored_sums")
        self.sources = {
            name: Source(dut, name, gap=gap, seed=seed)
            for name in ("load__command", "store__command", "fetch")
        }
        self._checks: dict[str, deque[Any]] = {"load": deque(), "store": deque()}
        self.done = {
            unit: Pulses(dut, f"{unit}__done", lambda checks=checks: checks.popleft()())
            for unit, checks in self._checks.items()
        }
        self.fetched: list[int] = []
        Pulses(dut, "fetched_valid", lambda: self.fetched.append(int(dut.fetched.value)))
        self.confine(MEMORY_BYTES)
        self.transfers = watch_master(dut, "axi__", self.config.bursts)

    def confine(self, size: int) -> None:
        window = WINDOW.const({"base": BASE // PAGE_BYTES, "pages": size // PAGE_BYTES}).as_bits()
        self.dut.reads__window.value = self.dut.writes__window.value = window

    def attach_memory(self, stall: float = 0.0) -> dict[str, Any]:
        """Returns the slave's channels by name."""
        ram = attach_ram(self.dut, "axi_", Window(self.memory, BASE))
        set_pauses(ram, stall, self.random.getrandbits(32))
        return channels(ram)

    def word_bytes(self, instruction: Instruction) -> int:
        width, elements = self.config.width, self.config.vector_width
        sizes = {
            isa.LOAD_OPERANDS: width // 8 * 9,
            isa.LOAD_HASHED: width // 8 * 9,
            isa.LOAD_PREVIOUS: width // 8 * 9,
            isa.LOAD_WEIGHTS: width * self.geometry.weight_batch,
            **{each: size * min(self.config.lanes, elements // 2) for each, size in _OF_SUMS.items()},
            isa.LOAD_SCORES: 2 * min(self.config.lanes, elements),
            isa.LOAD_PEAKS: 2,
            isa.LOAD_KEYS: 32,  # a buffer's word, even where it arrives in halves
            isa.LOAD_MASKS: 32,
            isa.LOAD_INDICES: 4,
            isa.STORE_OPERANDS: elements // 8 * 9,
            isa.STORE_BITS: elements // 8,
        }
        return sizes.get(instruction, 2 * elements)

    def pitch(self, transfer: Transfer) -> int:
        """Words from one row to the next in the buffer."""
        size = _OF_SUMS.get(transfer.instruction, 0) * self.geometry.tile_columns or transfer.row_bytes
        return ceil_div(size, self.word_bytes(transfer.instruction))

    def row_addresses(self, transfer: Transfer) -> list[int]:
        part = transfer.indices_part
        numbers = (
            range(transfer.rows) if part is None else self.indices[part][transfer.held_row :][: transfer.rows]
        )
        return [transfer.address + number * transfer.stride for number in numbers]

    def expected_words(self, transfer: Transfer) -> Places:
        size, words = self.word_bytes(transfer.instruction), {}
        lane_bits, placement = self.config.lanes.bit_length() - 1, transfer.placement
        for row, address in enumerate(self.row_addresses(transfer)):
            contents = self.memory[address:][: transfer.row_bytes]
            for index, word in enumerate(np.pad(contents, (0, -len(contents) % size)).reshape(-1, size)):
                place: tuple[int, ...] = (row * self.pitch(transfer) + index,)
                if transfer.buffer is Buffer.BANKS:
                    hashed = transfer.instruction is isa.LOAD_HASHED
                    hash_ = list(HASHES.values())[placement["hash"]] if hashed else modulo
                    number = row if hashed else row * self.geometry.weight_batch
                    bank, slot = hash_(number, lane_bits, placement["slot_bits"], placement["multiplier"])
                    tail, keys = hashed and placement["tail"], self.geometry.tail_keys
                    place = (
                        bank,
                        2**keys - 1,
                        tail * self.geometry.tail_words + index * placement["slots"] + slot,
                    )
                    if tail and (index + 1) * size >= len(contents):
                        place, word = (bank, 1 << slot % keys, slot // keys), np.resize(word[:9], size)
                copies = self.geometry.weight_batch if transfer.instruction is isa.LOAD_HASHED else 1
                words[place] = _buffer_word(transfer.instruction, np.tile(word, copies))
        return words

    def random_transfer(self, instruction: Instruction) -> Transfer:
        """One that fits its buffer, near the end of a page."""
        pick, size = self.random, self.word_bytes(instruction)
        transfer = Transfer(instruction, 1, 0, 0, 1)
        shape = self.geometry.shape(transfer.buffer)
        transfer.part = pick.randrange(shape.parts)
        row_words = pick.randint(1, min(shape.words, pick.choice([1, 2, 3, 12])))
        most_rows = shape.words // row_words
        if transfer.buffer is Buffer.SUMS:
            slots = pick.randint(1, min(self.geometry.tile_columns // self.config.lanes, 3))
            row_words = slots * self.config.lanes * _OF_SUMS.get(instruction, 2) // size
            transfer.placement, most_rows = {"slots": slots}, self.geometry.tile_rows
        if transfer.buffer is Buffer.BANKS:
            slot_bits = pick.randrange(min(most_rows, KEY_BLOCK // self.config.lanes, 8).bit_length())
            slots = 1 << slot_bits if instruction is isa.LOAD_HASHED else pick.randint(1, min(most_rows, 5))
            transfer.placement = {"slots": slots, "slot_bits": slot_bits, "hash": pick.randrange(len(HASHES))}
            transfer.placement["multiplier"] = pick.randrange(1, 256, 2)
            transfer.placement["tail"] = self.geometry.tail_keys > 1 and pick.random() < 0.5
            most_rows = slots * self.config.lanes // self.geometry.weight_batch
        transfer.rows = pick.randint(1, min(most_rows, pick.choice([2, 8, INDEX_LIMIT])))
        if self.indices and pick.random() < 0.3:
            transfer.indices_part = pick.choice(list(self.indices))
            transfer.rows = min(transfer.rows, len(self.indices[transfer.indices_part]))
            if instruction.unit is Unit.STORE:
                transfer.held_row = pick.randint(0, len(self.indices[transfer.indices_part]) - transfer.rows)
        transfer.row_bytes = row_words * size - pick.choice([0, pick.randrange(size)])
        transfer.stride = pick.choice([0, transfer.row_bytes, transfer.row_bytes + pick.randrange(40)])
        if transfer.indices_part is None and transfer.buffer is not Buffer.BANKS and pick.random() < 0.3:
            transfer.joined, transfer.row_bytes, transfer.stride = True, row_words * size, row_words * size
        room = STORES_START - INDEX_LIMIT * transfer.stride - transfer.row_bytes
        transfer.address = pick.randrange(PAGE_BYTES, room, PAGE_BYTES) - pick.randrange(
            2 * transfer.row_bytes
        )
        transfer.address += STORES_START * (instruction.unit is Unit.STORE)
        return transfer

    def pack(self, transfer: Transfer) -> int:
        return pack_command(
            self.geometry,
            transfer.instruction,
            rows=transfer.rows,
            address=transfer.address,
            parts={Buffer.INDICES: transfer.indices_part or 0} | {transfer.buffer: transfer.part},
            stride=transfer.stride,
            row_bytes=transfer.row_bytes,
            indexed=transfer.indices_part is not None,
            joined=transfer.joined,
            **transfer.placement | ({"held_row": transfer.held_row} if transfer.held_row else {}),
        )

    async def run(self, unit: str, transfers: Sequence[Transfer], checks: Sequence[Any] = ()) -> None:
        """Send the commands, and call each one's check in the cycle of its `done`."""
        count = len(self.done[unit].cycles) + len(transfers)
        self._checks[unit] += checks or [lambda: None] * len(transfers)
        await self.sources[f"{unit}__command"].send(map(self.pack, transfers))
        await self.done[unit].reach(count)

    async def load_indices(self, part: int) -> None:
        indices = self.random.sample(range(INDEX_LIMIT), min(self.geometry.tile_rows, INDEX_LIMIT))
        address = self.random.randrange(PAGE_BYTES)
        self.memory[address:][: 4 * len(indices)] = np.array(indices, "<u4").view(np.uint8)
        shape = (1, address, 0, 4 * len(indices)) if part else (len(indices), address, 4, 4)
        await self.run("load", [Transfer(isa.LOAD_INDICES, *shape, part)])
        self.indices[part] = indices

    async def load(self, transfers: Sequence[Transfer]) -> None:
        # The next command's words follow at once, so each command is checked against a log of writes.
        def check(transfer: Transfer) -> None:
            expected, log = self.expected_words(transfer), self.buffers[transfer.buffer].writes
            writes, log[:] = log[: len(expected)], log[len(expected) :]
            size = self.word_bytes(transfer.instruction) if transfer.buffer is Buffer.SUMS else 1000
            got = {write.place: write.word % 256**size for write in writes if write.cycle < cycle()}
            assert got == {(transfer.part, *place): word for place, word in expected.items()}, transfer

        await self.run("load", transfers, [lambda each=each: check(each) for each in transfers])
        assert not any(model.writes for model in self.buffers.values()), "a stray word was written"

    async def store(self, transfers: Sequence[Transfer]) -> None:
        shape = self.geometry.shape(Buffer.OUT)
        count = max(shape.words, 4 * self.geometry.tile // self.word_bytes(isa.STORE_SUMS))
        parts = [self.random.randbytes(count * shape.bits // 8) for _ in range(shape.parts)]
        words = [np.frombuffer(part, np.uint8).reshape(count, -1) for part in parts]
        for part, contents in enumerate(words):
            self.out.fill(part, [int.from_bytes(word.tobytes(), "little") for word in contents])
            size = self.word_bytes(isa.STORE_SUMS)
            self.sums.fill(part, [int.from_bytes(word[:size].tobytes(), "little") for word in contents])
        expected = self.memory.copy()
        author = np.full(MEMORY_BYTES, -1)
        for number, transfer in enumerate(transfers):
            size = self.word_bytes(transfer.instruction)
            row_words, pitch = ceil_div(transfer.row_bytes, size), self.pitch(transfer)
            for row, address in enumerate(self.row_addresses(transfer)):
                contents = words[transfer.part][row * pitch :][:row_words, :size].ravel()
                expected[address:][: transfer.row_bytes] = contents[: transfer.row_bytes]
                author[address:][: transfer.row_bytes] = number

        def check(number: int) -> None:
            mine = author == number
            assert np.array_equal(self.memory[mine], expected[mine]), transfers[number]

        await self.run("store", transfers, [lambda n=n: check(n) for n in range(len(transfers))])
        assert np.array_equal(self.memory, expected), "a guard byte changed"

    async def fetch(self, addresses: Sequence[int]) -> None:
        self.fetched.clear()
        await self.sources["fetch"].send(addresses)
        size = FETCH_INSTRUCTIONS * isa.INSTRUCTION_BITS // 8
        lines = np.concatenate([self.memory[address:][:size] for address in addresses])
        words = lines.reshape(len(addresses) * FETCH_INSTRUCTIONS, -1)
        await until(self.dut, lambda: len(self.fetched) >= len(words), "instructions")
        assert self.fetched == [int.from_bytes(word.tobytes(), "little") for word in words]

    async def finish(self) -> None:
        await ClockCycles(self.dut.clk, 4)
        assert not self.dut.loading.value and not self.dut.storing.value
        assert not self.dut.reads__fault.value and not self.dut.writes__fault.value
        assert self.dut.reads__quiet.value and self.dut.writes__quiet.value


def _buffer_word(instruction: Instruction, word: NDArray[np.uint8]) -> int:
    if instruction not in (isa.LOAD_OPERANDS, isa.LOAD_PREVIOUS, isa.LOAD_HASHED, isa.LOAD_WEIGHTS):
        return int.from_bytes(word.tobytes(), "little")
    groups = word.reshape(-1, 8 if instruction is isa.LOAD_WEIGHTS else 9)
    return sum(int.from_bytes(group.tobytes(), "little") % 2**68 << 68 * n for n, group in enumerate(groups))
