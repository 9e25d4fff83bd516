"""The order in which a command's words are visited."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.isa.buffers import Buffer, Geometry
from disc.isa.instructions import ROW_COUNT_BITS, UNIT_FIELDS, Unit
from disc.numbers.formats import GROUP, ceil_div
from disc_hw.parts.pipeline import register, wire
from disc_hw.vector.words import group_steps

_FIELDS = UNIT_FIELDS[Unit.VECTOR]


def position_layout(geometry: Geometry) -> data.StructLayout:
    """Where a piece of a word lies. It travels beside the piece."""
    return data.StructLayout(
        {
            "index": range(geometry.shape(Buffer.OUT).words),  # among the command's words
            "column": range(geometry.shape(Buffer.SCALE).words),  # among the row's words
            "row": range(geometry.shape(Buffer.OUT).words),
            "piece": range(geometry.vector_fold),
            "starts_row": 1,
            "ends_row": 1,
            "live": ceil_div(geometry.vector_elements, GROUP),  # a bit for each group that is not padding
        }
    )


class Walker(wiring.Component):
    """Visits `rows` rows of `groups` groups, a piece at a time. The sizes, at least 1, come with `start`.

    Latency: 1 cycle from `start`. Throughput: 1 piece a cycle, without gaps. Back-pressure: none.
    """

    start: Signal
    rows: Signal
    groups: Signal
    pitch: Signal
    valid: Signal
    position: Any
    results_address: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "start": In(1),
                "rows": In(ROW_COUNT_BITS),
                "groups": In(_FIELDS["groups"]),
                "pitch": In(_FIELDS["pitch"]),
                "valid": Out(1),
                "position": Out(position_layout(geometry)),
                "results_address": Out(range(geometry.shape(Buffer.RESULTS).words)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        word_groups = self._geometry.vector_width // GROUP
        pitch_words = self._geometry.result_width // self._geometry.vector_width
        rows, groups, pitch = (
            register(m, size, f"held_{size.name}", self.start)
            for size in (self.rows, self.groups, self.pitch)
        )
        row = Signal.like(self.rows)
        column = Signal.like(self.groups)
        index = Signal.like(self.position.index)
        results_row = Signal.like(self.results_address)
        groups_left = Signal.like(self.groups)
        piece, ends_word = self.position.piece, self.position.piece.all()
        last_word = wire(m, groups_left <= word_groups, "last_word")
        live = Cat(groups_left > group for group in range(word_groups))
        steps = group_steps(self._geometry)

        m.d.comb += [
            self.position.index.eq(index),
            self.position.column.eq(column),
            self.position.row.eq(row),
            self.position.starts_row.eq((column == 0) & (piece == 0)),
            self.position.ends_row.eq(last_word & ends_word),
            self.position.live.eq(live.word_select(piece[exact_log2(steps) :], len(self.position.live))),
            self.results_address.eq(results_row + column),
        ]
        m.d.sync += piece.eq(Mux(self.valid, piece + 1, 0))
        with m.If(self.start):
            m.d.sync += [self.valid.eq(1), row.eq(0), column.eq(0), index.eq(0), results_row.eq(0)]
            m.d.sync += groups_left.eq(self.groups)
        with m.Elif(self.valid & ends_word):
            m.d.sync += [
                index.eq(index + 1),
                column.eq(column + 1),
                groups_left.eq(groups_left - word_groups),
            ]
            with m.If(last_word):
                m.d.sync += [
                    self.valid.eq(row + 1 != rows),
                    row.eq(row + 1),
                    column.eq(0),
                    groups_left.eq(groups),
                    results_row.eq(results_row + pitch * pitch_words),
                ]
        return m
