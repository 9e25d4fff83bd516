"""Which part of each buffer an instruction uses."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc_hw import ports


def claim_layout(geometry: Geometry) -> data.StructLayout:
    """A bit for every part of every buffer, for reading and for writing."""
    parts = sum(geometry.shape(buffer).parts for buffer in Buffer)
    return data.StructLayout({"reads": parts, "writes": parts})


class Renamer(wiring.Component):
    """A write takes a buffer's next part; a read gets the newest, or for the banks the one `age` before.

    Latency: `parts` and `claim` follow a cycle with `rename`. Throughput: 1 a cycle.
    Back-pressure: none.
    """

    rename: Signal
    instruction: Signal
    parts: Any
    claim: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "rename": In(1),
                "instruction": In(isa.INSTRUCTION_BITS),
                "parts": Out(ports.part_layout(geometry)),
                "claim": Out(claim_layout(geometry)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        views = {unit: ports.view(self.instruction, fields) for unit, fields in isa.UNIT_FIELDS.items()}

        def uses(buffer: Buffer, direction: str) -> Any:
            cases: dict[tuple[isa.Unit, isa.Use], list[isa.Instruction]] = {}
            for definition in isa.INSTRUCTIONS.values():
                for use in getattr(definition, direction):
                    if definition.unit and use.buffer is buffer:
                        cases.setdefault((definition.unit, use), []).append(definition)
            conditions = []
            for (unit, use), definitions in cases.items():
                view = views[unit]
                flag = view[use.when] if use.when else ~view[use.unless] if use.unless else Const(1)
                conditions.append(ports.is_any(view, *definitions) & flag)
            return Cat(conditions).any()

        newest: Any = Signal.like(self.parts)
        reads, writes = [], []
        with m.If(self.rename):
            for buffer in Buffer:
                count, written = self._geometry.shape(buffer).parts, uses(buffer, "writes")
                age = views[isa.Unit.ARRAY].age if buffer is Buffer.BANKS else 0
                latest = newest[buffer.value]
                part = Mux(written, latest + 1, latest - age)[: len(latest)]
                m.d.sync += [latest.eq(latest + written), self.parts[buffer.value].eq(part)]
                reads.append((uses(buffer, "reads") << part)[:count])
                writes.append((written << part)[:count])
            m.d.sync += [self.claim.reads.eq(Cat(reads)), self.claim.writes.eq(Cat(writes))]
        return m
