"""Loads and instruction fetches."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.config import Config
from disc.isa import hashes
from disc.isa import instructions as isa
from disc.isa.buffers import FETCH_INSTRUCTIONS, INSTRUCTION_BYTES, Buffer, Geometry
from disc.isa.instructions import Instruction, Unit
from disc.isa.words import MASK_BYTES, word_bytes
from disc.numbers.formats import GROUP, GROUP_BYTES, GROUP_EXPONENT_BITS
from disc_hw import axi, ports
from disc_hw.dma.reader import Reader
from disc_hw.dma.requester import GUARD
from disc_hw.dma.rows import MOVED, Rows, meter
from disc_hw.parts.pipeline import register, wire

FETCH = data.StructLayout({"address": isa.ADDRESS_BITS})

_FETCHING = 0  # in place of an opcode; no instruction has this one
_PLACEMENT_FIELDS = ("slots", "slot_bits", "hash", "multiplier", "tail")


def targets(geometry: Geometry) -> dict[Instruction, Buffer]:
    """The buffer that each load writes."""
    return {load: load.writes[0].buffer for load in isa.instructions_of(geometry, Unit.LOAD)}


def _tag_layout(geometry: Geometry) -> data.StructLayout:
    """What a row needs of its command when its data arrives."""
    parts = max(geometry.shape(buffer).parts for buffer in targets(geometry).values())
    placement = {name: isa.UNIT_FIELDS[Unit.LOAD][name] for name in _PLACEMENT_FIELDS}
    return data.StructLayout({"opcode": isa.OPCODE_BITS, "part": range(parts), **placement})


def _as_operands(word: Value, width: int, *, exponents: bool) -> Value:
    """Groups of GROUP bytes, each followed by its exponent's byte or not, as an `operand_layout`."""
    fields = []
    for index in range(width // GROUP):
        group = word.word_select(index, 8 * (GROUP_BYTES if exponents else GROUP))
        exponent = group[8 * GROUP :][:GROUP_EXPONENT_BITS] if exponents else Const(0, GROUP_EXPONENT_BITS)
        fields += [group[: 8 * GROUP], exponent]
    return Cat(fields)


class Loader(wiring.Component):
    """Reads each command's rows into its buffer. Fetches share the bus, and go first between rows.

    A command's words go to consecutive addresses of its part, except in the banks: there, word w of
    row j goes to (bank, slot) = hash(j), at address w × slots + slot. A row of weights stands for
    `weight_batch` of those, with their words interleaved. With `tail`, a key's last word goes to its piece
    of word slot / `tail_keys`, and its others follow the `tail_words`.

    Latency: 6 cycles from a command to its first request (2 from a fetch), 3 from a beat to the word
    that it completes, 1 more to `done`. Throughput: a request, a beat and a word each cycle.
    Back-pressure: none on the buffers or on `fetched`.
    """

    command: stream.Interface
    done: Signal
    fetch: stream.Interface
    fetched_valid: Signal
    fetched: Signal
    indices: Any
    banks: Any
    sums: Any
    moved: Any
    bus: Any
    guard: Any
    fetching: Signal
    sharers: Signal
    follows: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        geometry = config.geometry
        self._targets = targets(geometry)
        super().__init__(
            {
                **ports.unit_ports(geometry, Unit.LOAD),
                "fetch": In(stream.Signature(FETCH)),
                "fetched_valid": Out(1),
                "fetched": Out(isa.INSTRUCTION_BITS),
                "indices": Out(ports.buffer_write(geometry, Buffer.INDICES)),  # idle without `sparse`
                **{
                    buffer.value: Out(ports.buffer_write(geometry, buffer))
                    for buffer in self._targets.values()
                },
                "moved": Out(MOVED),
                "bus": Out(axi.channels(axi.axi4_signature(config.bus_bits), "ar", "r")),
                "guard": In(GUARD),
                "fetching": Out(1),  # after a fault: whether it was a fetch's
                "sharers": Out(isa.SHARER_BITS),
                "follows": In(isa.RANK_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry = self._config.geometry
        tag, sizes = _tag_layout(geometry), word_bytes(geometry, Unit.LOAD)
        m.submodules.rows = rows = Rows(geometry, Unit.LOAD, tag, sizes)
        m.submodules.reader = reader = Reader(self._config, max(INSTRUCTION_BYTES, *sizes.values()), tag)
        wiring.connect(m, reader.bus, wiring.flipped(self.bus))
        wiring.connect(m, wiring.flipped(self.guard), reader.guard)
        m.d.comb += [
            self.moved.eq(meter(m, rows.o, self._config, self.follows)),
            self.sharers.eq(reader.sharers),
        ]
        m.d.sync += self.fetching.eq(reader.next_tag.opcode == _FETCHING)
        self._feed(m, rows)
        self._arbitrate(m, rows.o, reader.rows)
        self._deliver(m, reader.word)
        return m

    def _feed(self, m: Module, rows: Rows) -> None:
        command: Any = self.command.payload
        wiring.connect(m, wiring.flipped(self.command), rows.command)
        m.d.comb += [
            getattr(rows.indices, n).eq(getattr(self.indices, n)) for n in self.indices.signature.members
        ]
        m.d.comb += [rows.tag[name].eq(command.instruction[name]) for name in ("opcode", *_PLACEMENT_FIELDS)]
        with m.Switch(command.instruction.opcode):
            for instruction, buffer in self._targets.items():
                with m.Case(instruction.opcode):
                    m.d.comb += rows.tag.part.eq(command.part[buffer.value])

    def _arbitrate(self, m: Module, loads: Any, chosen: Any) -> None:
        fetch: Any = self.fetch
        m.d.comb += [
            chosen.valid.eq(fetch.valid | loads.valid),
            chosen.payload.eq(loads.payload),
            fetch.ready.eq(chosen.ready),
            loads.ready.eq(chosen.ready & ~fetch.valid),
        ]
        with m.If(fetch.valid):
            m.d.comb += [
                chosen.payload.address.eq(fetch.payload.address),
                chosen.payload.bytes.eq(FETCH_INSTRUCTIONS * INSTRUCTION_BYTES),
                chosen.payload.word_bytes.eq(INSTRUCTION_BYTES),
                chosen.payload.last.eq(1),
                chosen.payload.sharers.eq(0),
                chosen.payload.tag.opcode.eq(_FETCHING),
            ]

    def _deliver(self, m: Module, word: Any) -> None:
        geometry, width = self._config.geometry, self._config.width
        loaded = Signal()
        m.d.comb += loaded.eq(word.valid & (word.tag.opcode != _FETCHING))
        contents = word.data
        part = register(m, word.tag.part, "part")

        # A fetch may come between two rows of a command, so it leaves these counters alone.
        words = max(len(getattr(self, buffer).address) for buffer in self._targets.values())
        count = Signal(words)
        mask, first_half = self._join_masks(m, word, contents)
        with m.If(loaded & ~first_half):
            of_sums = ports.is_any_of(geometry, word.tag, isa.LOAD_SUMS, isa.LOAD_SHORT_SUMS)
            m.d.sync += count.eq(
                Mux(word.last, 0, ports.next_sums_word(geometry, count, word.tag.slots, of_sums))
            )
        address = register(m, count, "address")

        operands = _as_operands(contents, width, exponents=True)
        plain = register(m, ports.is_any(word.tag, isa.LOAD_WEIGHTS), "plain")
        weights = _as_operands(contents, width * geometry.weight_batch, exponents=False)
        bank_address, is_tail = self._place_in_banks(m, word, loaded)
        tails = operands[: geometry.operand_bits * GROUP // width].replicate(width // GROUP)
        keys = wire(m, Mux(is_tail, tails, operands), "keys")
        formatted: dict[Buffer, Any] = {
            Buffer.KEYS: mask,
            Buffer.MASKS: mask,
            Buffer.OPERANDS: operands,
            Buffer.PREVIOUS: operands,
            Buffer.BANKS: Mux(plain, weights, keys.replicate(geometry.weight_batch)),
        }
        m.d.comb += self.banks.batch.eq(plain)
        if geometry.slicing or geometry.sar:
            m.d.sync += self.sums.scores.eq(ports.is_any_of(geometry, word.tag, isa.LOAD_SCORES))
            m.d.sync += self.sums.short.eq(ports.is_any_of(geometry, word.tag, isa.LOAD_SHORT_SUMS))
        addresses = {Buffer.BANKS: bank_address}
        for buffer in dict.fromkeys(self._targets.values()):
            port = getattr(self, buffer)
            writers = [instruction for instruction, target in self._targets.items() if target is buffer]
            m.d.sync += port.enable.eq(word.valid & ~first_half & ports.is_any(word.tag, *writers))
            m.d.comb += [
                port.part.eq(part),
                port.address.eq(addresses.get(buffer, address)),
                port.data.eq(formatted.get(buffer, contents)[: len(port.data)]),
            ]

        writing_last = Signal()
        m.d.sync += [
            writing_last.eq(loaded & word.last),
            self.done.eq(writing_last),
            self.fetched_valid.eq(word.valid & ~loaded),
        ]
        m.d.comb += self.fetched.eq(contents[: isa.INSTRUCTION_BITS])

    def _join_masks(self, m: Module, word: Any, contents: Any) -> tuple[Any, Any]:
        """The mask, a cycle after `word`; and whether `word` has a second half still to come."""
        geometry = self._config.geometry
        if word_bytes(geometry, Unit.LOAD)[isa.LOAD_KEYS] == MASK_BYTES:
            return contents, Const(0)
        second = Signal()
        of_masks = ports.is_any_of(geometry, word.tag, isa.LOAD_KEYS, isa.LOAD_MASKS)
        first = wire(m, of_masks & ~second & ~word.ends_row, "first_half")
        with m.If(word.valid):
            m.d.sync += second.eq(first)
        low = register(m, word.piece, "low_half", word.valid & ~second)
        high = register(m, Mux(second, word.piece, 0), "high_half", word.valid)
        return Cat(low, high), first

    def _place_in_banks(self, m: Module, word: Any, loaded: Value) -> tuple[Value, Value]:
        """A cycle after `word`: drive the bank's number, and return the address and whether it is a tail."""
        tag, geometry = word.tag, self._config.geometry
        row = Signal(isa.ROW_COUNT_BITS)
        first_slot = Signal.like(self.banks.address)
        with m.If(loaded):
            m.d.sync += first_slot.eq(first_slot + tag.slots)
            with m.If(word.ends_row):
                m.d.sync += [first_slot.eq(0), row.eq(Mux(word.last, 0, row + 1))]

        slot = Signal.like(self.banks.address, name="slot")

        def place(hash_: hashes.Hash, number: Value) -> None:
            bank, chosen = hash_(number, exact_log2(self._config.lanes), tag.slot_bits, tag.multiplier)
            m.d.sync += [self.banks.bank.eq(bank), slot.eq(chosen)]

        place(hashes.modulo, row.shift_left(exact_log2(self._config.geometry.weight_batch)))
        with m.If(ports.is_any(tag, isa.LOAD_HASHED)), m.Switch(tag.hash):
            for number, hash_ in enumerate(hashes.HASHES.values()):
                if self._config.sparse or hash_ is hashes.modulo:
                    with m.Case(number):
                        place(hash_, row)
        has_tail = tag.tail & ports.is_any(tag, isa.LOAD_HASHED) if geometry.tail_keys > 1 else Const(0)
        is_tail, low = register(m, has_tail & word.ends_row, "is_tail"), exact_log2(geometry.tail_keys)
        start = register(m, first_slot + Mux(has_tail, geometry.tail_words, 0), "first_slot_held")
        m.d.comb += self.banks.pieces.eq(Mux(is_tail, 1 << slot[:low], -1))
        return Mux(is_tail, slot[low:], start + slot), is_tail
