# amaranth: UnusedElaboratable=no
"""A buffer between two units."""

from typing import Any

from amaranth import Cat, Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from disc.isa.buffers import Buffer, Geometry
from disc_hw import ports
from disc_hw.parts.library import Copy
from disc_hw.parts.ram import PartedRam


def _has_one_port(geometry: Geometry, buffer: Buffer) -> bool:
    """`merge` puts sums back into the part of ADDEND that it reads."""
    return geometry.single_port and buffer is not Buffer.ADDEND


class BufferMemory(wiring.Component):
    """All parts of a buffer.

    Latency: 1 cycle to read. Throughput: a write and a read each cycle. Back-pressure: none; the
    scoreboard keeps the writer and the reader in different parts.
    """

    write: Any
    read: Any

    def __init__(self, geometry: Geometry, buffer: Buffer) -> None:
        self._shape, self._single_port = geometry.shape(buffer), _has_one_port(geometry, buffer)
        super().__init__(
            {
                "write": In(ports.buffer_write(geometry, buffer)),
                "read": In(ports.buffer_read(geometry, buffer)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape = self._shape
        m.submodules.ram = ram = PartedRam(shape.bits, shape.parts, shape.words, self._single_port)
        for outer, inner in ((self.write, ram.write), (self.read, ram.read)):
            m.d.comb += [
                inner.enable.eq(outer.enable),
                inner.address.eq(Cat(outer.part, outer.address)),
            ]
        m.d.comb += [ram.write.data.eq(self.write.data), self.read.data.eq(ram.read.data)]
        return m


def buffer_memory(geometry: Geometry, buffer: Buffer) -> Any:
    """A `BufferMemory` that shares its definition with the others of its shape."""
    shape, ports = geometry.shape(buffer), "_single_port" * _has_one_port(geometry, buffer)
    return Copy(
        f"disc_buffer_{shape.parts}x{shape.words}x{shape.bits}{ports}", BufferMemory(geometry, buffer)
    )
