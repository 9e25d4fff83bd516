"""The way between the accumulators and the DMA."""

from typing import Any

from amaranth import Array, Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.isa.buffers import Buffer, Geometry
from disc.numbers.formats import CARRIED_BITS, SCORE_BITS, SHORT_BITS, SHORT_MANTISSA_BITS, SHORT_SHIFTS
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.parts.pipeline import register
from disc_hw.parts.ram import read_port, write_port


def _shortened(m: Module, total: Value) -> Value:
    """Twin, with `_lengthened`: `disc.numbers.differences.shortened`."""
    short = Signal(SHORT_BITS)
    for number, shift in reversed(list(enumerate(SHORT_SHIFTS))):
        signs = total[shift + SHORT_MANTISSA_BITS - 1 :]
        with m.If(signs.all() | ~signs.any()):
            m.d.comb += short.eq(Cat(total[shift:][:SHORT_MANTISSA_BITS], Const(number, 3)))
    return short


def _lengthened(short: Value) -> Value:
    mantissa = short[:SHORT_MANTISSA_BITS]
    sums = (Cat(Const(1 << shift >> 1, shift), mantissa).as_signed() for shift in SHORT_SHIFTS)
    return Value.cast(Array(sums)[short[SHORT_MANTISSA_BITS:]])


class Exchange(wiring.Component):
    """Spreads the DMA's words over the lanes, and gathers them. A word covers some of the lanes.

    Latency: none to load; `results` follow a read of `stored` by 1 cycle, and its `data` the
    `fetch`. Throughput: a word each way each cycle. Back-pressure: none.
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
                "results_address": Out(range(max(layouts.results_depth(geometry), 2))),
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
            values = [Signal(layouts.CARRIED, name=f"loaded_{bits}_{index}") for index in range(size)]
            for index, value in enumerate(values):
                m.d.comb += value.eq(loaded.data.word_select(index, bits).as_signed())
                if bits == CARRIED_BITS:
                    with m.If(loaded.short):
                        m.d.comb += value.eq(_lengthened(loaded.data.word_select(index, SHORT_BITS)))
            with m.If(loaded.scores == (bits == SCORE_BITS)):
                for lane, load in enumerate(self.loads):
                    m.d.comb += [
                        load.enable.eq(loaded.enable & (piece == lane // size)),
                        load.address.eq(loaded.part * half | address),
                        load.data.eq(values[lane % size]),
                    ]

        if self._geometry.slicing:
            size, piece, address = self._locate(stored, CARRIED_BITS)
            # All lanes read for a slot's first word, and hold their sums for the others.
            reading = stored.enable & (piece == 0)
            for unload in self.unloads:
                m.d.comb += [unload.enable.eq(reading), unload.address.eq(stored.part * half | address)]
            held = register(m, piece, "piece", stored.enable)
            choices = (Cat(unload.data for unload in self.unloads[index::size]) for index in range(size))
            sums = [
                register(m, each.word_select(held, CARRIED_BITS), "sum", stored.fetch) for each in choices
            ]
            short = register(
                m, register(m, stored.short, "reads_short", stored.enable), "short", stored.fetch
            )
            m.d.comb += stored.data.eq(Mux(short, Cat(_shortened(m, each) for each in sums), Cat(sums)))
            m.d.sync += [
                self.results.eq(reading),
                self.results_address.eq(address),
                self.results_part.eq(stored.results_part),
            ]
        return m
