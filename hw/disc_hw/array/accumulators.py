"""A lane's accumulators."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import PLANES, Geometry
from disc.numbers.formats import CARRIED_BITS, SCORE_BITS
from disc_hw.array import layouts
from disc_hw.parts.pipeline import register, wire
from disc_hw.parts.ram import Ram, read_port, write_port


class Accumulators(wiring.Component):
    """Reads the sum at `address` and, with `add`, adds `term` to it; `clear` starts it from `initial`.

    With slicing there is a column of RAMs for each plane, which row r of a tile has as r % 4, so that an
    `update` adds `terms` to four rows at once. Each column has a RAM of 32 bits for each part, so that one
    part is loaded and unloaded while the array works in the other. A plain sum lies in both, side by side,
    and a score that is `loaded` in one.

    Latency: `term` and `initial` are taken 1 cycle after `enable`, and `total` follows after 2. `terms` are
    taken 1 cycle after `update`, and `unload` answers after 1. Throughput: a sum or an `update` each cycle,
    but no two updates of one sum in a row; and a load and an unload. Back-pressure: none.
    """

    enable: Signal
    address: Signal
    add: Signal
    clear: Signal
    loaded: Signal
    term: Signal
    initial: Signal
    total: Signal
    update: Any
    terms: Any
    load: Any
    unload: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry, depth = geometry, layouts.accumulator_depth(geometry)
        super().__init__(
            {
                **dict.fromkeys(("enable", "add", "clear", "loaded"), In(1)),
                "address": In(range(max(depth, 2))),
                "term": In(layouts.SUM),
                "initial": In(layouts.TAIL_SUM),
                "total": Out(layouts.SUM),
                "update": In(layouts.update_layout(geometry)),
                "terms": In(layouts.CARRIED).array(PLANES * geometry.slicing),
                "load": In(write_port(layouts.CARRIED, depth)),
                "unload": In(read_port(layouts.CARRIED, depth)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        writes = Signal()
        m.d.sync += writes.eq(self.enable & self.add)
        written = register(m, self.address, "written")
        after = Signal(layouts.SUM)
        store = self._in_columns if self._geometry.slicing else self._in_one_ram
        stored, initial = store(m, writes, written, after)

        # The RAM does not yet show what the cycle before this one wrote.
        forwarded = Signal()
        m.d.sync += forwarded.eq(writes & (self.address == written))
        total = register(m, after, "total")
        before = Mux(
            register(m, self.clear | self.loaded, "clearing"), initial, Mux(forwarded, total, stored)
        )
        m.d.comb += [after.eq(before + self.term), self.total.eq(total)]
        return m

    def _in_one_ram(self, m: Module, writes: Signal, written: Signal, after: Signal) -> tuple[Any, Any]:
        """Returns what was read, and what a sum starts from."""
        m.submodules.ram = ram = Ram(layouts.SUM, layouts.accumulator_depth(self._geometry))
        loading = self.load.enable if self._geometry.sar else 0
        m.d.comb += [
            ram.read.enable.eq(self.enable & ~self.clear),
            ram.read.address.eq(self.address),
            ram.write.enable.eq(writes | loading),
            ram.write.address.eq(Mux(loading, self.load.address, written)),
            ram.write.data.eq(Mux(loading, self.load.data, after)),
        ]
        return ram.read.data, self.initial

    def _split(self, address: Value) -> tuple[Value, Value, Value]:
        """The column, the part, and the address within that RAM."""
        row = layouts.slot_bits(self._geometry)
        return address[row : row + 2], address[-1], Cat(address[:row], address[row + 2 : -1])

    def _in_columns(self, m: Module, writes: Signal, written: Signal, after: Signal) -> tuple[Any, Any]:
        """As `_in_one_ram`."""
        update, depth = self.update, layouts.accumulator_depth(self._geometry) // PLANES // 2
        column, part, word = self._split(self.address)
        written_column, written_part, written_word = self._split(written)
        updated_part, found = register(m, update.part, "updated_part"), []

        def meets(port: Any, index: int, number: int) -> tuple[Value, Value]:
            column, part, word = self._split(port.address)
            return wire(m, port.enable & (column == index) & (part == number), "meets"), word

        for index, (row, term) in enumerate(zip(update.rows, self.terms, strict=True)):
            rams, adds = [Ram(layouts.CARRIED, depth) for _ in range(2)], Signal(name=f"adds_{index}")
            m.d.sync += adds.eq(row.used)
            place = Cat(update.slot, row.quad)
            reading, read_word = self.enable & ~self.clear & (column == index), Mux(row.used, place, word)
            write_word = Mux(adds, register(m, place, f"updated_{index}"), written_word)
            carried = term + Mux(updated_part, rams[1].read.data, rams[0].read.data)
            carried = wire(m, carried[:CARRIED_BITS], f"carried_{index}")
            halves = after[:CARRIED_BITS], Cat(after[CARRIED_BITS:], carried[len(after) - CARRIED_BITS :])
            for number, (ram, half) in enumerate(zip(rams, halves, strict=True)):
                m.submodules[f"column_{index}_part_{number}"] = ram
                (loading, load_word), (unloading, unload_word) = (
                    meets(port, index, number) for port in (self.load, self.unload)
                )
                updating = adds & (updated_part == number)
                m.d.comb += [
                    ram.read.enable.eq(
                        reading & (~self.loaded | (part == number))
                        | row.used & (update.part == number)
                        | unloading
                    ),
                    ram.read.address.eq(Mux(unloading, unload_word, read_word)),
                    ram.write.enable.eq(writes & (written_column == index) | updating | loading),
                    ram.write.address.eq(Mux(loading, load_word, write_word)),
                    ram.write.data.eq(Mux(loading, self.load.data, Mux(adds, carried, half))),
                ]
            found += [ram.read.data for ram in rams]

        column, part, _ = self._split(self.unload.address)
        m.d.comb += self.unload.data.eq(
            Array(found)[register(m, Cat(part, column), "unloaded", self.unload.enable)]
        )
        pairs = [Cat(found[first : first + 2])[: len(after)] for first in range(0, len(found), 2)]
        stored = wire(m, Value.cast(Array(pairs)[written_column]), "stored")
        if not self._geometry.sar:
            return stored, self.initial
        score = Mux(written_part, stored[CARRIED_BITS:], stored[:SCORE_BITS]).as_signed()
        return stored, Mux(register(m, self.loaded, "was_loaded"), score, self.initial)
