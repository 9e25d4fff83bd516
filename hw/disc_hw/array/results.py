"""The RESULTS buffer, where the array's sums become reals."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from disc.isa.buffers import Buffer, Geometry
from disc.numbers import formats
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.array.reducer import sums_port
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import delay, register
from disc_hw.parts.ram import PartedRam, read_port, write_port
from disc_hw.reals import FromInteger


class ResultColumn(wiring.Component):
    """One element of every word, with its own write address, as lanes finish at different times.

    Latency: LATENCY cycles from `sums` to the write; `scores` are written as they are, at once.
    Throughput: one of the two each cycle. Back-pressure: none.
    """

    LATENCY = 1 + FromInteger.LATENCY

    sums: Any
    scores: Any
    read: Any

    def __init__(self, words: int, single_port: bool) -> None:
        self._words, self._single_port, depth = words, single_port, 2 * words
        super().__init__(
            {
                "sums": In(write_port(layouts.SUM, depth)),
                "scores": In(write_port(layouts.SCORE, depth)),
                "read": In(read_port(formats.REAL_BITS, depth)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = PartedRam(formats.REAL_BITS, 2, self._words, self._single_port)
        m.submodules.to_real = to_real = FromInteger(formats.SUM_BITS, formats.SUM_SHIFT)
        wiring.connect(m, wiring.flipped(self.read), ram.read)
        converted = delay(m, self.sums.enable, self.LATENCY, "converted", reset=True)
        address = delay(m, self.sums.address, self.LATENCY, "address")
        m.d.comb += [
            to_real.i.eq(register(m, self.sums.data, "sum", self.sums.enable)),
            ram.write.enable.eq(converted | self.scores.enable),
            ram.write.address.eq(Mux(converted, address, self.scores.address)),
            ram.write.data.eq(Mux(converted, to_real.o, self.scores.data)),
        ]
        return m


class Results(wiring.Component):
    """Written an element at a time by each lane or a piece at a time by the reducer; read a vector at a time.

    Latency: LATENCY cycles to write, 1 to read. Throughput: a write on every port and a read each
    cycle. Back-pressure: none.
    """

    LATENCY = ResultColumn.LATENCY

    part: Signal
    mixed_part: Signal
    export: Signal
    lane_sums: Any
    lane_scores: Any
    mixed: Any
    read: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        depth = layouts.results_depth(geometry)
        super().__init__(
            {
                "part": In(1),  # for the lanes' writes
                "mixed_part": In(1),
                "export": In(1),
                "lane_sums": In(write_port(layouts.SUM, depth)).array(geometry.lanes),
                "lane_scores": In(write_port(layouts.SCORE, depth)).array(geometry.lanes),
                "mixed": In(sums_port(geometry)),
                "read": In(ports.buffer_read(geometry, Buffer.RESULTS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry = self._geometry
        width, words = geometry.result_width, geometry.tile // geometry.result_width

        def locate(port: Any, size: int, column: int, part: Any) -> tuple[Any, Any]:
            """Whether a port whose words have `size` elements touches `column`, and at which address."""
            low = exact_log2(width // size)
            address = port.address[low : low + exact_log2(words)]
            return port.enable & (port.address[:low] == column // size), Cat(part, address)

        definition = ResultColumn(words, geometry.single_port)
        elements = []
        for index in range(width):
            column: Any = Copy("disc_result_column", definition)
            m.submodules[f"column_{index}"] = column
            own, score = self.lane_sums[index % geometry.lanes], self.lane_scores[index % geometry.lanes]
            summed, sum_address = locate(own, geometry.lanes, index, self.part)
            mixed, mix_address = locate(self.mixed, geometry.piece_width, index, self.mixed_part)
            scored, score_address = locate(score, geometry.lanes, index, self.part)
            read, read_address = locate(self.read, geometry.vector_width, index, self.read.part)
            m.d.comb += [
                column.sums.enable.eq(summed | mixed),
                column.sums.address.eq(Mux(mixed, mix_address, sum_address)),
                column.sums.data.eq(Mux(mixed, self.mixed.data[index % geometry.piece_width], own.data)),
                column.scores.enable.eq(scored & self.export),
                column.scores.address.eq(score_address),
                column.scores.data.eq(score.data),
                column.read.enable.eq(read),
                column.read.address.eq(read_address),
            ]
            elements.append(column.read.data)

        choice = self.read.address[: exact_log2(width // geometry.vector_width)]
        chosen = register(m, choice, "chosen", self.read.enable)
        m.d.comb += self.read.data.eq(Cat(elements).word_select(chosen, len(self.read.data)))
        return m
