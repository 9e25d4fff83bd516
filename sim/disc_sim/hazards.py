"""Checks compiled programs for races and deadlock, under every timing that the ISA allows.

A simulation shows one timing. This follows each core's program in order, and gives every command a vector
clock: how many commands of each queue must have ended before it starts. Two transfers that share a byte,
one of them a store, must be ordered by those clocks. Cores that share a read must all make it alike.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from disc.compiler import Compiled
from disc.config import Config
from disc.device.image import initial_segments
from disc.isa import instructions as isa
from disc.isa.buffers import INDEX_BYTES, INSTRUCTION_BYTES, Buffer
from disc.isa.instructions import Instruction, Unit
from disc.isa.sharers import ranks as sharing_ranks
from disc_sim.scalars import WRAP, calculate

_MOST_INSTRUCTIONS = 1_000_000
_UNITS = list(Unit)

_Clock = NDArray[np.int64]
"""By core and queue, a count of commands."""


class Hazard(Exception):
    pass


def check_program(compiled: Compiled, config: Config, program: int, moved: NDArray[np.bool_]) -> None:
    """`moved` says which tokens the selector finds. Each core takes 8 bytes for each of the device's."""
    memory = _Memory(compiled, config)
    cores = [_Core(config, memory, program, rank, moved) for rank in range(compiled.cores)]
    runs = [core.run() for core in cores]
    while True:
        arrivals = [next(run, None) for run in runs]
        arrived = [clock for clock in arrivals if clock is not None]
        for core in cores:
            core.check_shared_reads()
        if not arrived:
            return
        if len(arrived) < len(cores):
            raise Hazard("deadlock: some cores halt while others wait at a sync")
        for core in cores:
            core.released = np.max(arrived, 0)


class _Memory:
    """The window and then the scratchpad, with each core's last load and store of every byte."""

    def __init__(self, compiled: Compiled, config: Config) -> None:
        self.cores, self._window = compiled.cores, compiled.memory_bytes
        self._scratchpad = config.scratchpad_bytes // (1 + compiled.paired)
        self.contents = np.zeros(self._window + self._scratchpad, np.uint8)
        """Right only for constants and lists of tokens."""
        for each in initial_segments(compiled):
            self.contents[each.address :][: each.size] = np.frombuffer(each.data, np.uint8)
        shape = self.cores, len(self.contents)
        self.last = {unit: np.zeros(shape, np.int32) for unit in (Unit.LOAD, Unit.STORE)}
        self.shared_reads: dict[tuple[int, int], list[tuple[bytes, _Clock]]] = defaultdict(list)
        """By the core that makes them and their `sharers`: where each one's rows start, and its end."""

    def places(self, addresses: NDArray[np.int64]) -> NDArray[np.int64]:
        shared = addresses >= isa.SCRATCHPAD
        if np.where(shared, addresses - isa.SCRATCHPAD >= self._scratchpad, addresses >= self._window).any():
            raise Hazard("it leaves the job's memory")
        return np.where(shared, addresses - isa.SCRATCHPAD + self._window, addresses)

    def word(self, address: int) -> int:
        place = self.places(np.array([address]))[0]
        return int.from_bytes(self.contents[place : place + INSTRUCTION_BYTES].tobytes(), "little")


class _Core:
    def __init__(
        self, config: Config, memory: _Memory, program: int, rank: int, moved: NDArray[np.bool_]
    ) -> None:
        self._geometry, self._memory, self._program = config.geometry, memory, program
        self._rank, self._moved, self._multicast = rank, moved, config.multicast
        self._shared_reads = Counter[tuple[int, int]]()
        never = np.zeros((memory.cores, len(Unit)), np.int64)
        self.released = self._sequencer = self._barrier = never
        self._started = dict.fromkeys(Unit, never)
        self._ended: dict[Unit, list[_Clock]] = {unit: [never] for unit in Unit}
        self._written: dict[tuple[Buffer, int], _Clock] = {}
        self._used: dict[tuple[Buffer, int], _Clock] = defaultdict(lambda: never)
        self._renewals = dict.fromkeys(Buffer, 0)
        self._indices = self._listed = np.zeros(0, np.int64)
        self._list_is_out = False

    def run(self) -> Iterator[_Clock]:
        """Stops at each `sync`, with what will have ended when the core arrives."""
        registers, position = [0] * isa.REGISTERS, 0
        for _ in range(_MOST_INSTRUCTIONS):
            try:
                word = self._memory.word(self._program + position * INSTRUCTION_BYTES)
                instruction = isa.INSTRUCTIONS.get(word % 2**isa.OPCODE_BITS)
                if instruction is None or not instruction.runs_on(self._geometry):
                    raise Hazard("it is illegal")
                scalar = isa.COMPUTE.decode(word)
                a, b = registers[scalar["a"]], registers[scalar["b"]]
                fields = instruction.decode(word)
                for name, bits in isa.REGISTER_FIELDS[instruction.unit].items() if instruction.unit else ():
                    fields[name] = registers[fields[name]] % 2**bits
                result = self._execute(instruction, fields, a, b)
            except Hazard as hazard:
                raise Hazard(f"instruction {position} of core {self._rank}: {hazard}") from None
            if result is not None and scalar["result"]:
                registers[scalar["result"]] = result
            position = scalar["constant"] if instruction is isa.BRANCH and a < b else position + 1
            if instruction is isa.HALT:
                return
            if instruction is isa.SYNC:
                self._sequencer = np.maximum(self._sequencer, self.released)
                yield np.maximum(self._ended[Unit.LOAD][-1], self._ended[Unit.STORE][-1])
        raise Hazard(f"core {self._rank} does not halt")

    def check_shared_reads(self) -> None:
        """Once all cores have reached a `sync` or their end."""
        for (leader, sharers), made in self._memory.shared_reads.items():
            if self._leader(sharers) == leader and self._shared_reads[leader, sharers] != len(made):
                raise Hazard(
                    f"deadlock: core {self._rank} leaves out a read that it shares with core {leader}"
                )

    def _leader(self, sharers: int) -> int:
        return sharing_ranks(sharers, self._rank)[0]

    def _is_made_by_another(self, sharers: int, starts: NDArray[np.int64]) -> bool:
        """Notes a shared read. The core that makes it has the lowest rank, and so has run first."""
        key, ended = (self._leader(sharers), sharers), self._ended[Unit.LOAD]
        made, number = self._memory.shared_reads[key], self._shared_reads[key]
        self._shared_reads[key] += 1
        if key[0] == self._rank:
            made.append((starts.tobytes(), ended[-1]))
            return False
        if number >= len(made) or made[number][0] != starts.tobytes():
            raise Hazard(f"deadlock: core {key[0]} does not make this shared read")
        np.maximum(ended[-1], made[number][1], out=ended[-1])
        return True

    def _execute(self, instruction: Instruction, fields: Mapping[str, int], a: int, b: int) -> int | None:
        if instruction.unit:
            self._queue(instruction, instruction.unit, fields, a, b)
        elif instruction is isa.BARRIER:
            stores = self._ended[Unit.STORE]
            self._barrier = np.maximum(self._barrier, stores[max(len(stores) - 1 - fields["constant"], 0)])
        elif instruction is isa.COUNT:
            self._sequencer = np.maximum(self._sequencer, self._ended[Unit.VECTOR][-1])
            return len(self._listed)
        elif instruction is isa.LOOKUP:
            return self._memory.word(self._program + (b + fields["constant"]) * INSTRUCTION_BYTES) % WRAP
        return calculate(instruction, fields, a, b, self._rank)

    def _queue(
        self, instruction: Instruction, unit: Unit, fields: Mapping[str, int], rows: int, address: int
    ) -> None:
        if not 0 < rows < 2**isa.ROW_COUNT_BITS:
            raise Hazard(f"it has {rows} rows")
        if unit is Unit.STORE or fields.get("fence"):
            self._sequencer = np.maximum(self._sequencer, self.released)
        reads, writes = self._claims(instruction, fields)
        awaited = [self._sequencer, self._started[unit], *[self._barrier] * fields.get("fence", 0)]
        awaited += [self._written[slot] for slot in reads if slot in self._written]
        awaited += [self._used[slot] for slot in writes]
        self._started[unit] = start = np.max(awaited, 0)
        end = np.maximum(start, self._ended[unit][-1])
        end[self._rank, _UNITS.index(unit)] = len(self._ended[unit])
        self._ended[unit].append(end)
        if unit is Unit.VECTOR:
            self._list_is_out = instruction is isa.LIST
        if instruction is isa.LIST:
            self._listed = address + np.flatnonzero(self._moved[address : address + rows] == fields["moved"])
        elif unit in self._memory.last:
            self._transfer(instruction, unit, fields, rows, address)
        self._written |= dict.fromkeys(writes, end)
        self._used |= {slot: np.maximum(self._used[slot], end) for slot in (*reads, *writes)}

    def _claims(
        self, instruction: Instruction, fields: Mapping[str, int]
    ) -> tuple[list[tuple[Buffer, int]], list[tuple[Buffer, int]]]:
        """The buffers' slots that it reads, and those that it writes."""
        reads, writes = [], []
        for use in (each for each in instruction.reads if each.applies(fields)):
            slots, age = (
                self._geometry.shape(use.buffer).parts,
                fields["age"] if use.buffer is Buffer.BANKS else 0,
            )
            if not use.whole and age >= min(self._renewals[use.buffer], slots):
                raise Hazard(f"it reads {use.buffer.value}, which this job has not written")
            chosen = range(slots) if use.whole else [(self._renewals[use.buffer] - age) % slots]
            reads += [(use.buffer, slot) for slot in chosen]
        for use in (each for each in instruction.writes if each.applies(fields)):
            self._renewals[use.buffer] += not use.in_place
            writes.append((use.buffer, self._renewals[use.buffer] % self._geometry.shape(use.buffer).parts))
        return reads, writes

    def _transfer(
        self, instruction: Instruction, unit: Unit, fields: Mapping[str, int], rows: int, address: int
    ) -> None:
        listed = self._indices[fields.get("held_row", 0) :]
        memory, numbers = self._memory, listed[:rows] if fields["indexed"] else np.arange(rows)
        if len(numbers) < rows:
            raise Hazard("it has more rows than its list")
        places = memory.places(
            (address + numbers[:, None] * fields["stride"] + np.arange(fields["row_bytes"])) % WRAP
        )
        if fields["joined"] and (fields["stride"] != fields["row_bytes"] or places.size >> 16):
            raise Hazard("its rows cannot be joined")
        is_shared = fields.get("sharers") and self._multicast and address < isa.SCRATCHPAD
        if is_shared and self._is_made_by_another(fields["sharers"], places[:, [0, -1]]):
            return
        for other in (Unit.STORE, Unit.LOAD) if unit is Unit.STORE else (Unit.STORE,):
            racing = (
                memory.last[other][:, places.ravel()].max(1) > self._started[unit][:, _UNITS.index(other)]
            )
            racing[self._rank] &= other is not unit  # a core's stores land in order
            if racing.any():
                raise Hazard(
                    f"{instruction.name} at {address:#x} races with a {other} of core {racing.argmax()}"
                )
        memory.last[unit][self._rank, places] = len(self._ended[unit]) - 1
        if instruction is isa.LOAD_INDICES:
            self._indices = memory.contents[places].view("<u4").ravel().astype(np.int64)
        elif instruction is isa.STORE_REALS and self._list_is_out:
            memory.contents[places] = self._listed.astype("<u4").view(np.uint8).reshape(-1, INDEX_BYTES)
