"""The sequencer against an interpreter of the ISA, with units that take random times.

The units track which instruction wrote each part of each buffer. A reader must find there the one
that program order gives it, from the cycle in which it is taken to its `done`.
"""

import random
from collections import deque
from typing import Any

import cocotb
from cocotb.triggers import ClockCycles, RisingEdge

from disc.isa import instructions as isa
from disc.isa.buffers import FETCH_INSTRUCTIONS, INSTRUCTION_BYTES, Buffer
from disc.isa.hashes import HASHES
from disc.isa.instructions import QUEUE_DEPTH, Instruction, Unit
from disc.isa.registers import Fault
from disc_hw.ports import command_layout
from disc_sim.benches.bench import Pulses, parameters, start
from disc_sim.benches.interpreter import Interpreter, Job
from disc_sim.benches.streams import Sink
from disc_sim.scalars import WRAP

_ROWS = 1  # the register that holds a legal number of rows


class _Bench:
    def __init__(self, dut: Any, seed: int) -> None:
        self.paces = dict.fromkeys(Unit, 0.5)
        """The chance in each cycle that a unit finishes its oldest job."""
        self.running: dict[Unit, deque[Job]] = {unit: deque() for unit in Unit}
        self.waiting: dict[Unit, deque[Job]] = {unit: deque() for unit in Unit}
        self.random = random.Random(seed)
        self._dut, self._geometry = dut, parameters()["config"].geometry
        self._interpreter = Interpreter(self._geometry)
        self._contents: dict[tuple[Buffer, int], Job] = {}
        self._memory: dict[int, int] = {}
        self._expected = (Fault.NONE, 0)
        self._finished = Pulses(dut, "finished")
        cocotb.start_soon(self._serve_fetches())
        for unit in Unit:
            cocotb.start_soon(self._act_as(unit))

    async def begin(self, program: list[int]) -> list[Job]:
        address = self.random.randrange(2**30) * INSTRUCTION_BYTES
        self._memory = {address + INSTRUCTION_BYTES * index: word for index, word in enumerate(program)}
        jobs, fault, position = self._interpreter.run(program)
        self._expected = (fault, position)
        for unit in Unit:
            self.waiting[unit] = deque(job for job in jobs if job.instruction.unit is unit)
        self._finished.cycles.clear()
        self._dut.program.value, self._dut.start.value = address, 1
        await RisingEdge(self._dut.clk)
        self._dut.start.value = 0
        return jobs

    async def end(self) -> Fault:
        """Wait until the sequencer is idle, with no job left running."""
        await self._finished.reach(1, patience=200_000)
        assert not any(self.running.values()) and not self._dut.waiting.value
        await ClockCycles(self._dut.clk, 2)
        assert not self._dut.busy.value and len(self._finished.cycles) == 1
        return Fault.ILLEGAL_INSTRUCTION if self._dut.illegal.value else Fault.NONE

    async def finish(self) -> None:
        assert (await self.end(), int(self._dut.position.value)) == self._expected
        assert not any(self.waiting.values())

    async def run(self, program: list[int]) -> None:
        await self.begin(program)
        await self.finish()

    def queued(self, instruction: Instruction, **fields: int) -> int:
        """With random fields, unless given."""
        chosen = {name: self.random.getrandbits(bits) for name, bits in instruction.fields.items()}
        if instruction is isa.LOAD_INDICES:  # a command has one part of each buffer, here the new one
            chosen["indexed"] = 0
        if "hash" in chosen:
            chosen["hash"] %= len(HASHES)
        if "age" in chosen:
            chosen["age"] %= self._geometry.bank_parts
        return instruction.encode(**(chosen | {"rows": _ROWS} | fields))

    async def _serve_fetches(self) -> None:
        dut, requests = self._dut, Sink(self._dut, "fetch", stall=0.5)
        while True:
            (address,) = await requests.receive(1, patience=10**9)
            for index in range(FETCH_INSTRUCTIONS):
                while self.random.random() < 0.3:
                    await RisingEdge(dut.clk)
                dut.fetched_valid.value = 1
                dut.fetched.value = self._memory.get(address + index * INSTRUCTION_BYTES, 0)
                await RisingEdge(dut.clk)
                dut.fetched_valid.value = 0

    async def _act_as(self, unit: Unit) -> None:
        dut, running, edge = self._dut, self.running[unit], RisingEdge(self._dut.clk)
        commands, done = Sink(dut, f"{unit}__command", stall=0.3), dut[f"{unit}__done"]
        while True:
            await edge
            while commands.items:
                running.append(self._take(unit, commands.items.pop(0)))
            done.value = finishes = bool(running) and self.random.random() < self.paces[unit]
            if finishes:
                job = running.popleft()
                self._check_sources(job)
                job.done = True
                if unit is Unit.VECTOR:
                    dut.count.value = job.count

    def _take(self, unit: Unit, bits: int) -> Job:
        assert self.waiting[unit], f"{unit} got a command that the program does not have"
        job, command = self.waiting[unit].popleft(), command_layout(self._geometry, unit).from_bits(bits)
        numbers = 2 ** (len(job.values) * isa.REGISTER_BITS) - 1 << isa.OPCODE_BITS  # of the registers
        assert command.instruction.as_bits() == job.word & ~numbers
        assert {name: command[name] for name in job.values} == job.values
        assert all(other.done for other in job.after), (
            f"{job.instruction.name} passed one that it must follow"
        )
        assert not any(job.clashes(other) for jobs in self.running.values() for other in jobs)
        job.parts = command.part
        self._check_sources(job)
        for buffer in job.writes:
            place = (buffer, job.parts[buffer.value])
            assert place not in self._contents or self._contents[place].done, f"two writers in {place}"
            self._contents[place] = job
        return job

    def _check_sources(self, job: Job) -> None:
        for buffer, writer in job.sources.items():
            found = self._contents.get((buffer, job.parts[buffer.value]))
            assert found is writer, f"{job.instruction.name} finds the wrong data in {buffer}"
            assert writer is None or writer.done, f"{job.instruction.name} reads {buffer} too early"


def _set(register: int, value: int) -> int:
    return isa.COMPUTE.encode(result=register, constant=value)


def _preamble() -> list[int]:
    """Registers are not reset."""
    return [_set(register, register) for register in range(isa.REGISTERS)]


async def _start(dut: Any, seed: int) -> _Bench:
    await start(dut)
    return _Bench(dut, seed)


@cocotb.test()
async def computes(dut: Any) -> None:
    """Each result shows in the registers' fields of two commands."""
    bench = await _start(dut, 1)
    choose, program = bench.random, _preamble()

    def number() -> int:
        corners = [0, 1, 2**isa.MULTIPLICAND_BITS - 1, 2**isa.MULTIPLICAND_BITS, WRAP // 2, WRAP - 1]
        return choose.choice(
            [choose.choice(corners), choose.getrandbits(choose.randint(1, isa.ADDRESS_BITS))]
        )

    for _ in range(300):
        a, b, result = (
            choose.randrange(isa.REGISTERS),
            choose.randrange(isa.REGISTERS),
            choose.randrange(isa.REGISTERS),
        )
        result = 0 if result == _ROWS else result
        instruction = choose.choice([isa.COMPUTE, isa.COMPUTE, isa.LIMIT, isa.COUNT])
        program += [instruction.encode(a=a, b=b, result=result, factor=number(), constant=number())]
        program += [isa.BRANCH.encode(a=result, b=b, constant=len(program) + 2)] * choose.randrange(2)
        program += [bench.queued(isa.LIST, address=result, held_row=result)]
        program += [bench.queued(isa.LOAD_SOURCE, sharers=result)]
    await bench.run([*program, isa.HALT.encode()])


@cocotb.test()
async def keeps_program_order(dut: Any) -> None:
    """Loops shorter and longer than the cache, in one job after another, each unit in turn the slowest."""
    bench = await _start(dut, 2)
    geometry = parameters()["config"].geometry
    cache = geometry.cached_instructions
    for slowest in [*Unit, *Unit]:
        bench.paces = {unit: 0.02 if unit is slowest else bench.random.choice([0.1, 1]) for unit in Unit}
        program = [*_preamble(), _set(_ROWS, bench.random.choice([1, 2**isa.ROW_COUNT_BITS - 1])), _set(2, 0)]
        top = len(program)
        for _ in range(bench.random.choice([cache // 4, cache + 9])):
            program += [isa.BARRIER.encode(constant=bench.random.choice([0, 1, 3, 9]))] * (
                bench.random.random() < 0.1
            )
            unit = bench.random.choice([Unit.LOAD, *Unit])
            program += [bench.queued(bench.random.choice(isa.instructions_of(geometry, unit)))]
        program += [isa.COMPUTE.encode(result=2, b=2, constant=1), isa.BRANCH.encode(a=2, b=3, constant=top)]
        await bench.run([*program, isa.HALT.encode()])


@cocotb.test()
async def holds_back_only_what_clashes(dut: Any) -> None:
    """While one unit finishes nothing. The jobs take every entry of the queues in turn."""
    bench, geometry = await _start(dut, 7), parameters()["config"].geometry
    await bench.run([*_preamble(), isa.HALT.encode()])
    for stopped in [*Unit] * 60:
        bench.paces = {unit: float(unit is not stopped) for unit in Unit}
        units = bench.random.sample([*Unit] * QUEUE_DEPTH, bench.random.randint(2, 16))
        body = [bench.queued(bench.random.choice(isa.instructions_of(geometry, unit))) for unit in units]
        free, unfinished, blocked = [], [], set()
        for unit, job in zip(units, await bench.begin([*body, isa.HALT.encode()]), strict=True):
            if any(map(job.clashes, unfinished)):
                blocked.add(unit)
            free += [job] * (unit not in blocked)
            unfinished += [job] * (unit in blocked or unit is stopped)
        for _ in range(100):
            await ClockCycles(dut.clk, 10)
            if not (free := [job for job in free if job.parts is None]):
                break
        assert not free, f"{[job.instruction.name for job in free]} wait without a reason"
        await ClockCycles(dut.clk, 10)
        bench.paces[stopped] = 1
        await bench.finish()


async def _check_stall(
    bench: _Bench, dut: Any, body: list[int], stopped: Unit, left: dict[Unit, int]
) -> None:
    """While the `stopped` unit finishes nothing, just the given numbers of commands are held back."""
    bench.paces[stopped] = 0
    await bench.begin([*_preamble(), *body, isa.HALT.encode()])
    await ClockCycles(dut.clk, 600)
    assert {unit: len(jobs) for unit, jobs in bench.waiting.items() if jobs} == left
    assert dut.busy.value and int(dut.waiting.value) >> list(Unit).index(stopped) & 1
    bench.paces[stopped] = 0.5
    await bench.finish()


@cocotb.test()
async def loads_ahead_into_the_other_part(dut: Any) -> None:
    bench = await _start(dut, 3)
    load = bench.queued(isa.LOAD_OPERANDS, indexed=0)
    body = [load, bench.queued(isa.MATMUL), load, bench.queued(isa.LIST), load]
    await _check_stall(bench, dut, body, Unit.ARRAY, {Unit.LOAD: 1})


@cocotb.test()
async def fences_only_after_a_barrier(dut: Any) -> None:
    bench = await _start(dut, 4)
    plain, fenced = (bench.queued(isa.LOAD_BIAS, indexed=0, fence=fence) for fence in (0, 1))
    body = [bench.queued(isa.STORE_REALS), fenced, isa.BARRIER.encode(), plain, fenced]
    await _check_stall(bench, dut, body, Unit.STORE, {Unit.LOAD: 1})


@cocotb.test()
async def a_barrier_spares_the_newest_stores(dut: Any) -> None:
    bench = await _start(dut, 8)
    store, load = bench.queued(isa.STORE_REALS), bench.queued(isa.LOAD_BIAS, indexed=0, fence=1)
    body = [store, store, isa.BARRIER.encode(constant=2), load, isa.BARRIER.encode(constant=1), load]
    await _check_stall(bench, dut, body, Unit.STORE, {Unit.LOAD: 1})


@cocotb.test()
async def looks_up_tables(dut: Any) -> None:
    """Without SAR, the first `lookup` is a fault."""
    bench = await _start(dut, 9)
    program, table = _preamble(), 200
    for _ in range(40):
        program += [
            isa.LOOKUP.encode(
                result=2, b=bench.random.randrange(3, 16), constant=table + bench.random.randrange(300)
            )
        ]
        program += [bench.queued(isa.LIST, address=2)]
    program += [isa.HALT.encode()] * (table - len(program))
    await bench.run([*program, *(bench.random.getrandbits(isa.INSTRUCTION_BITS) for _ in range(320))])


@cocotb.test()
async def waits_for_a_full_queue(dut: Any) -> None:
    bench = await _start(dut, 5)
    body = [*[bench.queued(isa.MEASURE)] * (QUEUE_DEPTH + 1), bench.queued(isa.LOAD_KEYS)]
    await _check_stall(bench, dut, body, Unit.VECTOR, {Unit.VECTOR: 1, Unit.LOAD: 1})


@cocotb.test()
async def refuses_illegal_instructions(dut: Any) -> None:
    bench = await _start(dut, 6)
    bench.paces = dict.fromkeys(Unit, 0.03)
    illegal = [opcode for opcode in range(2**isa.OPCODE_BITS) if opcode not in isa.INSTRUCTIONS]
    lacking = (
        each for each in isa.INSTRUCTIONS.values() if not each.runs_on(parameters()["config"].geometry)
    )
    illegal += [bench.queued(each) if each.unit else each.encode() for each in lacking]
    illegal += [bench.queued(isa.COPY, rows=register) for register in (0, 2)]
    illegal.append(bench.queued(isa.LOAD_HASHED, hash=len(HASHES)))
    nothing = {"address": 0, "held_row": 0}  # no other register has been set
    for word in [*illegal, isa.HALT.encode()]:
        before = [_set(_ROWS, 1), _set(2, 2**isa.ROW_COUNT_BITS + 1), bench.queued(isa.LIST, **nothing)]
        await bench.run([*before, word, bench.queued(isa.LIST, **nothing)])
