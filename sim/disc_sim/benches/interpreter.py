"""The ISA in program order, as far as the sequencer sees it."""

from dataclasses import dataclass, field
from typing import Any

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer
from disc.isa.instructions import Instruction, Unit
from disc.isa.registers import Fault

WRAP = 2**isa.ADDRESS_BITS


@dataclass(eq=False)
class Job:
    """One queued instruction, as program order has it."""

    instruction: Instruction
    word: int
    rows: int
    address: int
    sources: dict[Buffer, "Job | None"]
    writes: list[Buffer]
    after: list["Job"]
    parts: Any = None
    done: bool = False

    @property
    def count(self) -> int:
        """What the mock of the vector unit reports after this job."""
        return self.address % 2**isa.ROW_COUNT_BITS


@dataclass
class Interpreter:
    registers: list[int] = field(default_factory=lambda: [0] * isa.REGISTERS)
    writers: dict[Buffer, list[Job]] = field(default_factory=lambda: {buffer: [] for buffer in Buffer})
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
                isa.COMPUTE: a % 2**isa.MULTIPLICAND_BITS * scalar["factor"] + b + constant,
                isa.LIMIT: min((a - b) % WRAP, constant),
                isa.COUNT: self.count,
            }
            if instruction is None or (instruction.unit and not 0 < a < 2**isa.ROW_COUNT_BITS):
                return jobs, Fault.ILLEGAL_INSTRUCTION, position
            if instruction is isa.HALT:
                return jobs, Fault.NONE, position
            position = constant if instruction is isa.BRANCH and a < b else position + 1
            if instruction in results and scalar["result"]:
                self.registers[scalar["result"]] = results[instruction] % WRAP
            elif instruction is isa.BARRIER:
                fenced = [job for job in jobs if job.instruction.unit is Unit.STORE]
            elif instruction.unit:
                jobs.append(self._queue(instruction, word, a, b))
                if instruction.decode(word).get("fence"):
                    jobs[-1].after, fenced = fenced, []

    def _queue(self, instruction: Instruction, word: int, rows: int, address: int) -> Job:
        fields = instruction.decode(word)

        def used(uses: tuple[isa.Use, ...]) -> list[Buffer]:
            return [
                use.buffer
                for use in uses
                if fields.get(use.when or "", 1) and not fields.get(use.unless or "")
            ]

        def source(buffer: Buffer) -> Job | None:
            age = fields["age"] if buffer is Buffer.BANKS else 0
            return self.writers[buffer][-1 - age] if age < len(self.writers[buffer]) else None

        sources = {buffer: source(buffer) for buffer in used(instruction.reads)}
        job = Job(instruction, word, rows, address, sources, used(instruction.writes), [])
        for buffer in job.writes:
            self.writers[buffer].append(job)
        if instruction.unit is Unit.VECTOR:
            self.count = job.count
        return job
