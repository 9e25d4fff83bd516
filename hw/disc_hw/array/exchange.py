"""The way between the accumulators and the DMA."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.isa.buffers import Buffer, Geometry
from disc.numbers.formats import CARRIED_BITS, SCORE_BITS
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.parts.pipeline import register
from disc_hw.parts.ram import read_port, write_port


class Exchange(wiring.Component):
    """Spreads the DMA's words over the lanes, and gathers them. A word covers some of the lanes.

    Latency: none to load; `stored.data` follows by 1 cycle and holds, and so do the `results` that
    it also makes. Throughput: a word each way each cycle. Back-pressure: none.
    """

    loaded: Any
    stored: Any
    loads: Any
    unloads: Any
    results: Signal
    results_address: Signal
    results_part: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        depth = layouts.accumulator_depth(geometry)
        super().__init__(
            {
                "loaded": In(ports.buffer_write(geometry, Buffer.SUMS)),
                "stored": In(ports.sums_read(geometry)),
                "loads": Out(write_port(layouts.CARRIED, depth)).array(geometry.lanes),
                "unloads": Out(read_port(layouts.CARRIED, depth)).array(geometry.lanes),
                "results": Out(1),
                "results_address": Out(range(max(depth, 2))),
                "results_part": Out(1),
            }
        )

    def _locate(self, port: Any, bits: int) -> tuple[int, Any, Any]:
        """The lanes in a word, which of a slot's words this is, and the accumulator within the part."""
        geometry = self._geometry
        size = geometry.lanes_in_word(bits)
        low = exact_log2(geometry.lanes // size)
        return (
            size,
            port.address[:low],
            port.address[low:][: exact_log2(layouts.accumulator_depth(geometry) // 2)],
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        loaded, stored, half = self.loaded, self.stored, layouts.accumulator_depth(self._geometry) // 2
        for bits, present in ((CARRIED_BITS, self._geometry.slicing), (SCORE_BITS, self._geometry.sar)):
            if not present:
                continue
            size, piece, address = self._locate(loaded, bits)
            with m.If(loaded.scores == (bits == SCORE_BITS)):
                for lane, load in enumerate(self.loads):
                    m.d.comb += [
                        load.enable.eq(loaded.enable & (piece == lane // size)),
                        load.address.eq(loaded.part * half | address),
                        load.data.eq(loaded.data.word_select(lane % size, bits).as_signed()),
                    ]

        if self._geometry.slicing:
            size, piece, address = self._locate(stored, CARRIED_BITS)
            # All lanes read for a slot's first word, and hold their sums for the others.
            reading = stored.enable & (piece == 0)
            for unload in self.unloads:
                m.d.comb += [unload.enable.eq(reading), unload.address.eq(stored.part * half | address)]
            held = register(m, piece, "piece", stored.enable)
            for index in range(size):
                choices = Cat(unload.data for unload in self.unloads[index::size])
                m.d.comb += stored.data.word_select(index, CARRIED_BITS).eq(
                    choices.word_select(held, CARRIED_BITS)
                )
            m.d.sync += [
                self.results.eq(reading),
                self.results_address.eq(address),
                self.results_part.eq(stored.results_part),
            ]
        return m
