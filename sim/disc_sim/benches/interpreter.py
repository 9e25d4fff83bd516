"""The ISA in program order, as far as the sequencer sees it."""

from dataclasses import dataclass, field
from typing import Any

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.isa.hashes import HASHES
from disc.isa.instructions import Instruction, Unit
from disc.isa.registers import Fault
from disc_sim.scalars import WRAP, calculate


@dataclass(eq=False)
class Job:
    """One queued instruction, as program order has it."""

    instruction: Instruction
    word: int
    values: dict[str, int]
    """Of its REGISTER_FIELDS."""
    sources: dict[Buffer, "Job | None"]
    writes: list[Buffer]
    after: list["Job"]
    used: set[tuple[Buffer, int]] = field(default_factory=set)
    """The parts that it reads or writes. It writes the `changed` ones."""
    changed: set[tuple[Buffer, int]] = field(default_factory=set)
    parts: Any = None
    done: bool = False

    def clashes(self, other: "Job") -> bool:
        return bool(self.changed & other.used or self.used & other.changed)

    @property
    def count(self) -> int:
        """What the mock of the vector unit reports after this job."""
        return self.values["address"] % 2**isa.ROW_COUNT_BITS


Jobs = dict[Buffer, list[Job]]


def _no_jobs() -> Jobs:
    return {buffer: [] for buffer in Buffer}


@dataclass
class Interpreter:
    geometry: Geometry
    registers: list[int] = field(default_factory=lambda: [0] * isa.REGISTERS)
    writers: Jobs = field(default_factory=_no_jobs)
    """Those that took a new part. `changers` also has those that wrote in place."""
    changers: Jobs = field(default_factory=_no_jobs)
    whole_readers: Jobs = field(default_factory=_no_jobs)
    since_renewal: Jobs = field(default_factory=_no_jobs)
    """The users of each buffer's newest part."""
    count: int = 0

    def run(self, program: list[int]) -> tuple[list[Job], Fault, int]:
        """The queued instructions, why the program stopped, and where."""
        jobs: list[Job] = []
        position, fenced = 0, []
        while True:
            word = program[position]
            instruction, scalar = isa.INSTRUCTIONS.get(word % 2**isa.OPCODE_BITS), isa.COMPUTE.decode(word)
            a, b, constant = self.registers[scalar["a"]], self.registers[scalar["b"]], scalar["constant"]
            results = {
                isa.COUNT: self.count,
                isa.LOOKUP: program[b + constant] if b + constant < len(program) else 0,
            }
            if (
                instruction is None
                or not instruction.runs_on(self.geometry)
                or (instruction is isa.LOAD_HASHED and instruction.decode(word)["hash"] >= len(HASHES))
                or (instruction.unit and not 0 < a < 2**isa.ROW_COUNT_BITS)
            ):
                return jobs, Fault.ILLEGAL_INSTRUCTION, position
            if instruction is isa.HALT:
                return jobs, Fault.NONE, position
            position = constant if instruction is isa.BRANCH and a < b else position + 1
            result = results.get(instruction, calculate(instruction, scalar, a, b))
            if result is not None and scalar["result"]:
                self.registers[scalar["result"]] = result % WRAP
            elif instruction is isa.BARRIER:
                stores = [job for job in jobs if job.instruction.unit is Unit.STORE]
                fenced += stores[: max(len(stores) - constant, 0)]
            elif instruction.unit:
                jobs.append(self._queue(instruction, instruction.unit, word))
                if instruction.decode(word).get("fence"):
                    jobs[-1].after += fenced
                    fenced = []

    def _queue(self, instruction: Instruction, unit: Unit, word: int) -> Job:
        fields = instruction.decode(word)
        values = {
            name: self.registers[fields[name]] % 2**bits for name, bits in isa.REGISTER_FIELDS[unit].items()
        }
        if "sharers" in values and not self.geometry.multicore:
            values["sharers"] = 0
        reads, writes = (
            [use for use in uses if use.applies(fields)] for uses in (instruction.reads, instruction.writes)
        )

        def source(buffer: Buffer) -> Job | None:
            age = fields["age"] if buffer is Buffer.BANKS else 0
            return self.writers[buffer][-1 - age] if age < len(self.writers[buffer]) else None

        newest = [use for use in reads if not use.whole] + [use for use in writes if use.in_place]
        renewed = [use.buffer for use in writes if not use.in_place]
        job = Job(instruction, word, values, {use.buffer: source(use.buffer) for use in newest}, renewed, [])
        for use in reads:
            if use.whole:
                job.after += self.changers[use.buffer]
        for use in writes:
            job.after += self.whole_readers[use.buffer]
            if use.in_place:
                job.after += self.since_renewal[use.buffer]
            else:
                self.writers[use.buffer].append(job)
                self.since_renewal[use.buffer] = []
            self.changers[use.buffer].append(job)
        job.changed = self._parts(writes, 0)
        job.used = job.changed | self._parts(reads, fields.get("age", 0))
        for use in newest:
            self.since_renewal[use.buffer].append(job)
        for use in reads:
            if use.whole:
                self.whole_readers[use.buffer].append(job)
        if instruction.unit is Unit.VECTOR:
            self.count = job.count
        return job

    def _parts(self, uses: list[isa.Use], age: int) -> set[tuple[Buffer, int]]:
        found = set()
        for use in uses:
            count = self.geometry.shape(use.buffer).parts
            chosen = len(self.writers[use.buffer]) - age * (use.buffer is Buffer.BANKS)
            found |= {(use.buffer, part % count) for part in (range(count) if use.whole else [chosen])}
        return found
