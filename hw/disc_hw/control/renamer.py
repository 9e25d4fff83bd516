"""Which part of each buffer an instruction uses."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.isa.hashes import HASHES
from disc_hw import ports


def claim_layout(geometry: Geometry) -> data.StructLayout:
    """A bit for every part of every buffer, for reading and for writing."""
    parts = sum(geometry.shape(buffer).parts for buffer in geometry.buffers)
    return data.StructLayout({"reads": parts, "writes": parts})


def possible_claims(geometry: Geometry, unit: isa.Unit) -> Any:
    """Those that any instruction of a unit can make."""

    def bits(direction: str) -> int:
        used = {
            use.buffer for each in isa.instructions_of(geometry, unit) for use in getattr(each, direction)
        }
        parts = [buffer in used for buffer in geometry.buffers for _ in range(geometry.shape(buffer).parts)]
        return sum(claimed << index for index, claimed in enumerate(parts))

    return claim_layout(geometry).const({"reads": bits("reads"), "writes": bits("writes")})


def can_follow(geometry: Geometry, unit: isa.Unit, earlier: isa.Unit) -> bool:
    """Whether a unit's command may have to wait for one of the `earlier` unit's."""
    own, other = possible_claims(geometry, unit), possible_claims(geometry, earlier)
    fenced = (unit, earlier) == (isa.Unit.LOAD, isa.Unit.STORE)
    return fenced or bool(other.writes & (own.reads | own.writes) | other.reads & own.writes)


class Renamer(wiring.Component):
    """A write takes a buffer's next part; a read gets the newest, or for the banks the one `age` before.

    `lacking` says that the instruction's fields ask for a buffer or a hash that the device has not.

    Latency: `parts`, `claim` and `lacking` follow a cycle with `rename`.
    Throughput: 1 a cycle. Back-pressure: none.
    """

    rename: Signal
    instruction: Signal
    parts: Any
    claim: Any
    lacking: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "rename": In(1),
                "instruction": In(isa.INSTRUCTION_BITS),
                "parts": Out(ports.part_layout(geometry)),
                "claim": Out(claim_layout(geometry)),
                "lacking": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        views = {unit: ports.view(self.instruction, fields) for unit, fields in isa.UNIT_FIELDS.items()}

        def uses(buffer: Buffer, direction: str, **kind: bool) -> Any:
            cases: dict[tuple[isa.Unit, isa.Use], list[isa.Instruction]] = {}
            for definition in isa.INSTRUCTIONS.values():
                for use in getattr(definition, direction):
                    fits = use.buffer is buffer and all(getattr(use, key) == kind[key] for key in kind)
                    if fits and definition.unit and definition.runs_on(self._geometry):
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
            for buffer in self._geometry.buffers:
                count, renewed = self._geometry.shape(buffer).parts, uses(buffer, "writes", in_place=False)
                age = views[isa.Unit.ARRAY].age if buffer is Buffer.BANKS else 0
                latest = newest[buffer.value]
                part = Mux(renewed, latest + 1, latest - age)[: len(latest)]
                m.d.sync += [latest.eq(latest + renewed), self.parts[buffer.value].eq(part)]
                whole = uses(buffer, "reads", whole=True).replicate(count)
                reads.append((uses(buffer, "reads", whole=False) << part)[:count] | whole)
                writes.append((uses(buffer, "writes") << part)[:count])
            m.d.sync += [self.claim.reads.eq(Cat(reads)), self.claim.writes.eq(Cat(writes))]
            absent = [uses(buffer, "reads") for buffer in Buffer if buffer not in self._geometry.buffers]
            load, names = views[isa.Unit.LOAD], HASHES if self._geometry.sparse else ["modulo"]
            known = load.hash.matches(*map(list(HASHES).index, names))
            m.d.sync += self.lacking.eq(Cat(absent).any() | ports.is_any(load, isa.LOAD_HASHED) & ~known)
        return m
