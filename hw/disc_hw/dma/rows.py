"""The address generator."""

from collections.abc import Mapping
from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.config import Config
from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.isa.instructions import Instruction, Unit
from disc_hw import ports
from disc_hw.buffer import buffer_memory
from disc_hw.parts.pipeline import delay, register
from disc_hw.parts.skid import skid

ROW_BYTES_BITS = isa.UNIT_FIELDS[Unit.LOAD]["row_bytes"]
WORD_BYTES_BITS = 8

MOVED = data.StructLayout({"bytes": ROW_BYTES_BITS + 1, "traffic": isa.UNIT_FIELDS[Unit.LOAD]["traffic"]})
"""For the counters: the whole beats of the row that was taken two cycles ago. The scratchpad's count as 0."""


def meter(m: Module, rows: stream.Interface, config: Config, follows: Any = 0) -> Any:
    """A `MOVED` for a stream of `row_layout`. Along the axes that it `follows`, others count shared rows."""
    row: Any = rows.payload
    moved: Any = Signal(MOVED)
    bus_bytes, external = config.bus_bytes, ~row.address[-1] if config.scratchpad_bytes else 1
    span = register(m, row.address[: exact_log2(bus_bytes)] + row.bytes, "metered_bytes")
    size = (span + bus_bytes - 1) & -bus_bytes
    taken = delay(
        m, rows.valid & rows.ready & external & ~(row.sharers & follows).any(), 1, "metered", reset=True
    )
    m.d.sync += [moved.bytes.eq(Mux(taken, size, 0)), moved.traffic.eq(register(m, row.traffic, "traffic"))]
    return moved


def row_layout(tag: ShapeLike) -> data.StructLayout:
    """`bytes` (at least 1) at an address, in words of `word_bytes`. `last` ends a command."""
    return data.StructLayout(
        {
            "address": isa.ADDRESS_BITS,
            "bytes": ROW_BYTES_BITS,
            "word_bytes": WORD_BYTES_BITS,
            "last": 1,
            "sharers": isa.SHARER_BITS,
            "traffic": isa.UNIT_FIELDS[Unit.LOAD]["traffic"],
            "tag": tag,
        }
    )


class Rows(wiring.Component):
    """A command's rows, each with the `tag` that came with the command. Holds a copy of INDICES.

    `word_bytes` gives each instruction's word size in memory. A count of 0 rows or bytes means 1.
    `joined` rows become one, of `rows` × `stride` bytes.

    Latency: 4 cycles. Throughput: a row each cycle, across commands too. Back-pressure: all stages
    hold from the cycle after `o` stalls; a command is taken with its last row.
    """

    command: stream.Interface
    tag: Any
    indices: Any
    o: stream.Interface

    def __init__(
        self, geometry: Geometry, unit: Unit, tag: ShapeLike, word_bytes: Mapping[Instruction, int]
    ) -> None:
        self._geometry, self._unit, self._word_bytes = geometry, unit, word_bytes
        super().__init__(
            {
                "command": In(stream.Signature(ports.command_layout(geometry, unit))),
                "tag": In(tag),
                "indices": In(ports.buffer_write(geometry, Buffer.INDICES)),
                "o": Out(stream.Signature(row_layout(tag))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        command: Any = self.command.payload
        instruction = command.instruction
        advance = Signal()
        row, begun = Signal(isa.ROW_COUNT_BITS), Signal(isa.ROW_COUNT_BITS, init=1)
        last = Signal()
        m.d.comb += [
            last.eq((begun >= command.rows) | instruction.joined),
            self.command.ready.eq(advance & last),
        ]
        with m.If(advance & self.command.valid):
            m.d.sync += [row.eq(Mux(last, 0, begun)), begun.eq(Mux(last, 1, begun + 1))]

        word_bytes = Signal(WORD_BYTES_BITS, init=1)
        with m.Switch(instruction.opcode):
            for candidate, size in self._word_bytes.items():
                with m.Case(candidate.opcode):
                    m.d.comb += word_bytes.eq(size)

        def later(value: Any, cycles: int, name: str, reset: bool = False) -> Any:
            with m.If(advance):
                return delay(m, value, cycles, name, reset=reset)

        number, is_load = later(Mux(instruction.joined, command.rows, row), 1, "row"), self._unit is Unit.LOAD
        if self._geometry.sparse:
            m.submodules.indices = indices = buffer_memory(self._geometry, Buffer.INDICES)
            wiring.connect(m, wiring.flipped(self.indices), indices.write)
            m.d.comb += [
                indices.read.enable.eq(advance & self.command.valid & instruction.indexed),
                indices.read.part.eq(command.part.indices),
                indices.read.address.eq(row if is_load else row + command.held_row),
            ]
            number = Mux(later(instruction.indexed, 1, "indexed"), indices.read.data, number)
        distance = register(m, number, "number", advance) * later(instruction.stride, 2, "stride")
        first = later(command.address, 3, "first")
        distance, joined = register(m, distance, "distance", advance), later(instruction.joined, 3, "joined")
        address = (first + Mux(joined, 0, distance))[: isa.ADDRESS_BITS]
        row_bytes = Mux(joined, distance[:ROW_BYTES_BITS], later(instruction.row_bytes, 3, "row_bytes"))
        made: Any = Signal.like(self.o.payload)
        m.d.comb += [
            advance.eq(skid(m, later(self.command.valid, 4, "valid", reset=True), made.as_value(), self.o)),
            made.address.eq(register(m, address, "address", advance)),
            made.bytes.eq(later(row_bytes | (row_bytes == 0), 1, "bytes")),
            made.sharers.eq(
                later(command.sharers, 4, "sharers") if is_load and self._geometry.multicore else 0
            ),
            made.word_bytes.eq(later(word_bytes, 4, "word_bytes")),
            made.last.eq(later(last, 4, "last")),
            made.traffic.eq(later(instruction.traffic, 4, "traffic")),
            made.tag.eq(later(Value.cast(self.tag), 4, "tag")),
        ]
        return m
