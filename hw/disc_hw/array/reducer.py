"""The second reduction: across the lanes, once all of them have finished a job."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import Geometry
from disc.numbers import formats
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.ram import write_port
from disc_hw.parts.trees import carry_saved, largest, summed, tree

_FAN_IN = 4  # values combined between two registers


def sums_port(geometry: Geometry) -> wiring.Signature:
    size = geometry.piece_width
    return write_port(layouts.reduced_layout(geometry, size), geometry.tile // size)


def levels(geometry: Geometry) -> int:
    """The latency of `across_lanes`."""
    return math.ceil(math.log2(geometry.lanes) / math.log2(_FAN_IN))


def across_lanes(
    m: Module, values: list[Any], name: str, enable: Any, combine: Callable[[list[Any]], Any]
) -> Any:
    """What `combine` makes of a value from each lane. The first level holds while `enable` is low."""
    level = 0
    while len(values) > 1:
        sets = (values[first : first + _FAN_IN] for first in range(0, len(values), _FAN_IN))
        values = [
            register(m, combine(each), f"{name}_{level}_{n}", None if level else enable)
            for n, each in enumerate(sets)
        ]
        level += 1
    return values[0]


class SumOfLanes(wiring.Component):
    """One element's tree. Its first level holds while `enable` is low.

    Latency: `levels` cycles. Throughput: 1 a cycle. Back-pressure: none.
    """

    enable: Signal
    shares: Any
    total: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        share, total = layouts.share_shape(geometry), layouts.reduced_layout(geometry, 1).elem_shape
        super().__init__({"enable": In(1), "shares": In(share).array(geometry.lanes), "total": Out(total)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, shares = self._geometry, list(self.shares)
        add = partial(summed, dsp=geometry.dsp)
        if geometry.dsp or not geometry.lockstep or levels(geometry) == 1:
            m.d.comb += self.total.eq(across_lanes(m, shares, "sum", self.enable, add))
            return m
        # These shares have passed a shifter in the same cycle, so the first level leaves out its carries.
        sets = (shares[first : first + _FAN_IN] for first in range(0, len(shares), _FAN_IN))
        halves = [[register(m, half, "half", self.enable) for half in carry_saved(each)] for each in sets]
        m.d.comb += self.total.eq(across_lanes(m, [tree(each) for each in halves], "sum", None, add))
        return m


class Reducer(wiring.Component):
    """Pops a partial from every lane. For `score` it writes the row's peak; for `mix`, its total and sums.

    A mix's job for tails gives each key's share in a group of its own, and those are added up here.
    After `start`, `command` is `waiting` until the one before it has had all its partials. `peaks_known`
    counts the rows whose peaks the latest score has written, and is all ones once it has `finished`.

    Latency: `latency` cycles from `pop` to the last write. Throughput: a job each cycle for `score`,
    and each `Geometry.pieces` cycles for `mix`. Back-pressure: waits for the slowest lane.
    """

    command: Any
    mix: Signal
    start: Signal
    waiting: Signal
    finished: Signal
    peaks_known: Signal
    part: Signal
    ended: Signal
    pop: Signal
    more: Signal
    partials: Any
    shared_sums: Any
    peaks: Any
    totals: Any
    sums: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        self._pieces = geometry.pieces
        self._levels = levels(geometry)
        self.latency = self._pieces + self._levels
        super().__init__(
            {
                "command": In(ports.command_layout(geometry, isa.Unit.ARRAY)),
                "mix": In(1),
                "start": In(1),
                "waiting": Out(1),
                "finished": Out(1),
                "peaks_known": Out(isa.ROW_COUNT_BITS, init=2**isa.ROW_COUNT_BITS - 1),
                "part": Out(1),  # of RESULTS, for `totals` and `sums`
                "ended": In(geometry.lanes),  # the lanes that queue a partial
                "pop": Out(1),
                "more": Out(1),  # pieces of the job that was popped
                "partials": In(layouts.partial_layout(geometry, geometry.piece_width)).array(geometry.lanes),
                "shared_sums": In(layouts.reduced_layout(geometry, geometry.width * geometry.lockstep)),
                "peaks": Out(write_port(layouts.SCORE, geometry.tile_rows)),
                "totals": Out(write_port(formats.BLOCK_TOTAL_BITS, geometry.tile_rows)),
                "sums": Out(sums_port(geometry)),
            }
        )

    def _available(self, m: Module) -> Value:
        """Whether every lane has a partial. They are counted here, so `pop` crosses the chip only once."""
        counts = [Signal(range(self._geometry.slack + 1), name=f"queued_{n}") for n in range(len(self.ended))]
        m.d.sync += [
            count.eq(count + ended - self.pop) for count, ended in zip(counts, self.ended, strict=True)
        ]
        return Cat(count.any() for count in counts).all()

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pieces, size = self._pieces, self._geometry.piece_width
        command: Any = Signal.like(self.command, reset_less=True)
        mix = Signal()
        active = Signal()

        valid = Signal()
        piece = Signal(range(pieces))
        row = Signal.like(command.rows)
        chunk = Signal.like(command.instruction.chunks)
        chunk_start = Signal.like(self.sums.address)
        row_start = Signal.like(self.sums.address)
        more_pieces = valid & mix & (piece != pieces - 1)
        final_row = Signal.like(row)
        final_chunk = Signal.like(chunk)
        last_row, last_chunk = row == final_row, chunk == final_chunk
        second = Signal()  # of a row's two jobs, as in the `Feeder`
        has_tail = command.instruction.tail & layouts.has_tails(self._geometry)
        paired = wire(m, has_tail & Mux(mix, last_chunk, chunk == 0), "paired")
        tail = wire(m, paired & (second == mix), "tail")
        finishing = wire(m, valid & ~more_pieces & (~paired | second) & last_row & last_chunk, "finishing")
        m.d.comb += [self.pop.eq(self._available(m) & ~more_pieces), self.more.eq(more_pieces)]
        m.d.sync += valid.eq(self.pop | more_pieces)
        with m.If(more_pieces):
            m.d.sync += piece.eq(piece + 1)
        with m.Elif(valid & paired & ~second):
            m.d.sync += [piece.eq(0), second.eq(1)]
        with m.Elif(valid):
            pitch = command.instruction.pitch * (self._geometry.result_width // size)
            m.d.sync += [piece.eq(0), second.eq(0), row.eq(row + 1), row_start.eq(row_start + pitch)]
            with m.If(last_row):
                m.d.sync += [
                    row.eq(0),
                    row_start.eq(0),
                    chunk.eq(chunk + 1),
                    chunk_start.eq(chunk_start + pieces),
                ]
        with m.If(finishing | ~active):
            m.d.sync += [
                active.eq(self.waiting),
                self.waiting.eq(0),
                command.eq(self.command),
                mix.eq(self.mix),
            ]
            chunks = self.command.instruction.chunks
            m.d.sync += [final_row.eq(self.command.rows - 1), final_chunk.eq(chunks - chunks.any())]
            m.d.sync += [chunk.eq(0), chunk_start.eq(0)]
        with m.If(self.start):
            m.d.sync += self.waiting.eq(1)

        def later(value: Any, name: str) -> Any:
            return delay(m, value, self._levels, name, reset=True)

        mixing = Signal()
        m.d.comb += mixing.eq(valid & mix)
        if not self._geometry.lockstep:
            definition, sums = SumOfLanes(self._geometry), []
            words = [each.sums for each in self.partials]  # Amaranth converts each slice anew
            for element in range(size):
                adder: Any = Copy("disc_sum_of_lanes", definition)
                m.submodules[f"sum_{element}"] = adder
                m.d.comb += adder.enable.eq(mixing)
                m.d.comb += [share.eq(word[element]) for share, word in zip(adder.shares, words, strict=True)]
                sums.append(adder.total)
        else:
            chosen: Any = Signal.like(self.sums.data, name="shared_piece")
            bits = len(Value.cast(chosen))
            m.d.comb += chosen.eq(Value.cast(self.shared_sums).word_select(later(piece, "piece"), bits))
            sums = list(chosen)
        m.d.comb += [port.eq(each) for port, each in zip(self.sums.data, sums, strict=True)]

        scored, mixed = later(valid & ~mix & last_chunk & ~tail, "scored"), later(mixing, "mixed")
        of_tails = later(tail, "of_tails")
        if layouts.has_tails(self._geometry):
            if self._geometry.lockstep:  # the whole word is at hand, and sooner than its piece
                self._add_tails(m, list(self.shared_sums), of_tails, None)
            else:
                self._add_tails(m, sums, of_tails, later(piece != 0, "goes_on") if pieces > 1 else None)
        reduced_row = later(row, "row")
        add = partial(summed, dsp=self._geometry.dsp)
        m.d.comb += [
            self.peaks.enable.eq(scored),
            self.peaks.address.eq(reduced_row),
            self.peaks.data.eq(
                across_lanes(m, [p.peak for p in self.partials], "peak", valid, partial(largest, m))
            ),
            self.totals.enable.eq(mixed & ~of_tails),
            self.totals.address.eq(reduced_row),
            self.totals.data.eq(across_lanes(m, [p.total for p in self.partials], "total", mixing, add)),
            self.sums.enable.eq(mixed),
            self.sums.address.eq(later(row_start + chunk_start + Mux(tail, pieces, piece), "address")),
            self.part.eq(later(command.part.results, "part")),
            self.finished.eq(later(finishing, "finished")),
        ]
        with m.If(self.start & ~self.mix):
            m.d.sync += self.peaks_known.eq(0)
        with m.Elif(scored):
            m.d.sync += self.peaks_known.eq(Mux(self.finished, -1, reduced_row + 1))
        return m

    def _add_tails(self, m: Module, sums: list[Any], of_tails: Any, goes_on: Any) -> None:
        """Each piece's write replaces the one before, with more groups added."""
        for element in range(formats.GROUP):
            port = self.sums.data[element]
            total = Signal(port.shape(), name=f"tails_{element}")
            terms = sums[element :: formats.GROUP]
            if goes_on is not None:
                terms.insert(0, Mux(goes_on, register(m, total, f"earlier_tails_{element}"), 0))
            m.d.comb += total.eq(summed(terms, self._geometry.dsp))
            with m.If(of_tails):
                m.d.comb += port.eq(total)
