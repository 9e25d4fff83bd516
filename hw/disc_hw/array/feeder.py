"""The loops of an array instruction."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.numbers import formats
from disc_hw import ports
from disc_hw.array import layouts
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.ram import read_port, write_port


class Feeder(wiring.Component):
    """Broadcasts jobs: for each chunk, for each slot (`matmul` only), for each row.

    Rows are innermost so that a weight word is held while all of them pass, and so that a lane's
    lead or lag on one query evens out over the next ones. With `tail`, each row has one more job: before
    that of its first chunk in a score, and after that of its last in a mix.

    A `mix` has no operand; those bits carry the score to which its probabilities are relative.

    Latency: 2 cycles from `issued` to `push`. Throughput: a job each cycle.
    Back-pressure: no job is issued while `pause` is high, and none of a mix for a row beyond
    `peaks_known`. `command` holds from `start` to the last `push`.
    """

    LATENCY = 2

    command: Any
    mode: Any
    mix: Signal
    start: Signal
    pause: Signal
    peaks_known: Signal
    issued: Signal
    running: Signal
    operands: Any
    keys: Any
    masks: Any
    peaks: Any
    block_peaks: Any
    push: Signal
    operand: Signal
    masks_of_lanes: Any
    place: Any
    ragged: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "command": In(ports.command_layout(geometry, isa.Unit.ARRAY)),
                "mode": In(layouts.MODE),
                "mix": In(1),
                "start": In(1),
                "pause": In(1),
                "peaks_known": In(isa.ROW_COUNT_BITS),
                "issued": Out(1),
                "running": Out(1),
                "operands": Out(ports.buffer_read(geometry, Buffer.OPERANDS)),
                "keys": Out(ports.buffer_read(geometry, Buffer.KEYS)),
                **({"masks": Out(ports.buffer_read(geometry, Buffer.MASKS))} if geometry.sparse else {}),
                "peaks": Out(read_port(layouts.SCORE, geometry.tile_rows)),
                "block_peaks": Out(write_port(layouts.SCORE, geometry.tile_rows)),
                "push": Out(1),
                "operand": Out(geometry.operand_bits),
                "masks_of_lanes": Out(geometry.key_slots).array(geometry.lanes),
                "place": Out(layouts.place_layout(geometry)),
                "ragged": Out(1),  # the last slot of a `matmul`
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry, command, instruction = self._geometry, self.command, self.command.instruction
        matmul, mix = ~self.mode.sparse, self.mix
        # A row of accumulators is a whole number of RESULTS words, so that both share addresses.
        spare = geometry.result_width // geometry.lanes - 1
        row_stride = Mux(self.mode.packed, 0, (instruction.slots + spare) & ~spare)
        replay = ports.is_any_of(geometry, instruction, isa.REPLAY)
        first_accumulator = Mux(replay, command.part.sums * (layouts.accumulator_depth(geometry) // 2), 0)

        row = Signal.like(command.rows)
        slot = Signal.like(instruction.slots)
        chunk = Signal.like(instruction.chunks)
        place: Any = Signal.like(self.place)
        second = Signal()  # of a row's two jobs
        paired = wire(m, self.mode.tail & Mux(mix, chunk + 1 >= instruction.chunks, chunk == 0), "paired")
        tail = wire(m, paired & (second == mix), "tail")
        m.d.comb += [
            place.tail.eq(tail),
            self.issued.eq(self.running & ~self.pause & (~mix | (row < self.peaks_known))),
            place.mix.eq(mix),
            place.hold.eq((row != 0) | tail),
            place.clear.eq(instruction.first & (chunk == 0)),
            place.narrow.eq(chunk + 1 >= instruction.chunks),
            place.finish.eq(instruction.last & (chunk + 1 >= instruction.chunks) & ~tail),
        ]
        bank = Signal.like(place.bank)
        accumulator = Signal.like(place.accumulator)
        word = Signal.like(self.operands.address, name="word")
        first_word = command.address[: len(word)]
        m.d.comb += [
            place.bank.eq(Mux(tail, 0, bank)),
            place.part.eq(command.part.banks),
            place.loaded.eq(replay),
            place.accumulator.eq(first_accumulator | accumulator),
            self.operands.address.eq(word + Mux(tail, instruction.chunks, 0)),
        ]

        with m.If(self.start):
            m.d.sync += [counter.eq(0) for counter in (row, slot, chunk, accumulator, second)]
            m.d.sync += [self.running.eq(1), word.eq(first_word)]
            m.d.sync += bank.eq(Mux(self.mode.tail, geometry.tail_words, 0))
        with m.Elif(self.issued & paired & ~second):
            m.d.sync += second.eq(1)
        with m.Elif(self.issued):
            m.d.sync += second.eq(0)
            with m.If(row + 1 < command.rows):
                m.d.sync += [
                    row.eq(row + 1),
                    accumulator.eq(accumulator + row_stride),
                    word.eq(word + instruction.chunks + self.mode.tail),
                ]
            with m.Elif(matmul & (slot + 1 < instruction.slots)):
                m.d.sync += [
                    row.eq(0),
                    slot.eq(slot + 1),
                    accumulator.eq(slot + 1),
                    word.eq(first_word + chunk),
                    bank.eq(bank + 1),
                ]
            with m.Else():
                m.d.sync += [
                    row.eq(0),
                    slot.eq(0),
                    chunk.eq(chunk + 1),
                    accumulator.eq(0),
                    word.eq(first_word + chunk + 1),
                ]
                m.d.sync += bank.eq(bank + Mux(matmul, 1, instruction.slots))
                m.d.sync += self.running.eq(chunk + 1 < instruction.chunks)

        m.d.comb += [
            self.operands.enable.eq(self.issued & ~mix),
            self.operands.part.eq(command.part.operands),
            self.keys.enable.eq(self.start & ~matmul),
            self.keys.part.eq(command.part["keys"]),
            self.peaks.enable.eq(self.issued & mix),
            self.peaks.address.eq(row),
        ]

        read = Signal()
        fraction = 2**formats.SCORE_FRACTION_BITS - 1
        top: Value = (self.peaks.data + fraction) & ~fraction
        m.d.sync += [read.eq(self.issued), self.push.eq(read)]
        kept = Signal(formats.KEY_BLOCK)
        m.d.comb += kept.eq(self.keys.data)
        if geometry.sparse:
            held = wire(m, command.held_row + row, "held")
            in_blocks = instruction.blocks if geometry.sar else 0
            m.d.comb += [
                self.masks.enable.eq(self.issued & ~matmul & instruction.masked),
                self.masks.part.eq(command.part.masks),
                self.masks.address.eq(Mux(in_blocks, held[exact_log2(formats.MASK_BLOCK) :], held)),
            ]
            with m.If(instruction.masked):
                m.d.comb += kept.eq(self.masks.data & self.keys.data)
        with m.If(read & ~matmul):
            m.d.sync += [
                mask.eq(kept[lane :: geometry.lanes]) for lane, mask in enumerate(self.masks_of_lanes)
            ]
        read_place, groups = register(m, place, "place_1"), geometry.width // formats.GROUP
        tails = self.operands.data[: geometry.operand_bits // groups].replicate(groups)
        operand = Mux(read_place.tail, tails, self.operands.data)
        m.d.comb += [
            self.operand.eq(register(m, Mux(mix, top, operand), "operand_2")),
            self.place.eq(register(m, read_place, "place_2")),
            self.ragged.eq(delay(m, matmul & (slot + 1 >= instruction.slots), self.LATENCY, "ragged")),
            self.block_peaks.enable.eq(read & mix),
            self.block_peaks.address.eq(register(m, row, "row_1")),
            self.block_peaks.data.eq(self.peaks.data),
        ]
        return m
