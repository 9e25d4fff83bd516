"""Rules of the gateware, proved for every input. A count stands for the semaphore that it replaces."""

from dataclasses import replace
from functools import reduce
from operator import or_

import pytest
from amaranth import Cat, Mux, Signal, Value

from disc.config import KIB, PRESETS
from disc.isa import instructions as isa
from disc.isa.hashes import HASHES
from disc.isa.instructions import QUEUE_DEPTH, Unit
from disc.isa.words import word_bytes
from disc.numbers.formats import KEY_BLOCK
from disc_hw import axi
from disc_hw.array.dispatch import Dispatcher
from disc_hw.control.queues import Queue
from disc_hw.control.registers import Registers
from disc_hw.dma.cutter import BeatRing, Cutter, cut_layout
from disc_hw.dma.requester import Requester
from disc_hw.dma.rows import Rows
from disc_hw.dma.writer import Writer
from disc_hw.fabric import Arbiter, Multicast, Router, Scratchpad
from disc_hw.fabric.scratchpad import bank_count
from disc_hw.parts.fifo import Fifo
from disc_hw.ports import PAGE_BITS
from formal.proving import Proof

pytestmark = pytest.mark.slow
TINY, SMALL = PRESETS["tiny"], PRESETS["small"]


def moves(stream):
    return stream.valid & stream.ready


def stream_rule(proof, stream, ours=True):
    proof.handshake(stream.valid, stream.ready, stream.payload, ours)


def channel_rule(proof, bus, name, ours=True):
    """Returns whether it transfers."""
    valid, ready = getattr(bus, f"{name}valid"), getattr(bus, f"{name}ready")
    payload = Cat(getattr(bus, each) for each in axi.payload_names(name) if hasattr(bus, each))
    proof.handshake(valid, ready, payload, ours)
    return valid & ready


def stored_in(proof, ring):
    tail, head = proof.inner(f"{ring}.tail"), proof.inner(f"{ring}.head")
    return (tail - head)[: len(tail)]


def held_in(proof, fifo):
    """The items in a FIFO inside the unit, which must have room for each that comes."""
    stored, popped, offers = (
        stored_in(proof, f"{fifo}.ring"),
        *(proof.inner(f"{fifo}.{name}") for name in ("popped_1", "o__valid")),
    )
    proof.holds((proof.inner(f"{fifo}.level") == stored + popped) & (popped <= offers))
    proof.holds(proof.inner(f"{fifo}.i__ready"), proof.inner(f"{fifo}.i__valid"))
    return stored + offers


def fifo_proof(most):
    proof = Proof(fifo := Fifo(8, 4))
    stream_rule(proof, fifo.o)
    inside, stored = proof.balance(moves(fifo.i), moves(fifo.o)), stored_in(proof, "ring")
    proof.holds(inside == stored + fifo.o.valid)
    proof.holds(proof.inner("level") == stored + proof.inner("popped_1"))
    proof.holds(proof.inner("level") <= most)
    proof.reaches(inside == 5)
    return proof


def test_a_fifo_holds_its_output_and_neither_overflows_nor_loses_count(tmp_path):
    fifo_proof(4).prove(tmp_path)


def test_a_false_rule_is_refuted(tmp_path):
    with pytest.raises(AssertionError, match="failed"):
        fifo_proof(3).prove(tmp_path, depth=8)


def test_rows_hold_while_stalled(tmp_path):
    proof = Proof(rows := Rows(TINY.geometry, Unit.LOAD, 4, word_bytes(TINY.geometry, Unit.LOAD)))
    stream_rule(proof, rows.o)
    proof.prove(tmp_path)


def test_words_hold_while_stalled(tmp_path):
    proof = Proof(cutter := Cutter(BeatRing(8, 16), 4))
    stream_rule(proof, cutter.o)
    proof.prove(tmp_path)


@pytest.mark.parametrize("config", [TINY, SMALL], ids=["tiny", "small"])
def test_bursts_hold_stay_in_a_page_and_in_the_window_and_are_counted(config, tmp_path):
    config = replace(config, bursts=4)
    proof = Proof(unit := Requester(config))
    request, window = unit.request, unit.window
    proof.constant(window)
    proof.given(window.base + window.pages <= 2 ** (isa.ADDRESS_BITS - PAGE_BITS))
    unanswered = proof.balance(moves(request), unit.retired)
    proof.given(unanswered != 0, unit.retired)

    stream_rule(proof, request)
    address, page = request.payload.address, request.payload.address[PAGE_BITS:]
    end = address[:PAGE_BITS] + (request.payload.length + 1) * config.bus_bytes
    proof.holds((address % config.bus_bytes == 0) & (end <= isa.PAGE_BYTES), request.valid)
    proof.holds((page >= window.base) & (page < window.base + window.pages), request.valid)
    proof.holds(proof.inner("in_flight") == unanswered + request.valid)
    proof.holds(proof.inner("in_flight") <= config.bursts)
    proof.holds(unanswered + request.valid == 0, unit.quiet)
    proof.reaches(unanswered == config.bursts)
    proof.reaches(request.valid & (end == isa.PAGE_BYTES) & unit.outside)
    proof.prove(tmp_path)


@pytest.mark.parametrize(("bus_bits", "widest"), [(32, 3), (32, 9), (64, 16)])
def test_write_data_holds_while_stalled(bus_bits, widest, tmp_path):
    proof = Proof(unit := Writer(replace(TINY, bus_bits=bus_bits, bursts=2), widest, 1))
    ring, inner = BeatRing(bus_bits // 8, widest), proof.inner
    proof.given(unit.rows.payload.word_bytes <= widest)
    channel_rule(proof, unit.bus, "aw")
    channel_rule(proof, unit.bus, "w")

    # The invariants: every word on its way starts where the one before left off, beyond the complete beats.
    def follows(first, valid, reach, passed):
        """Returns the word's beats, and the next word's first beat."""
        beats = ring.beats_between(first, reach)
        proof.holds((beats <= ring.touched) & (ring.beats_between(first, passed) <= beats), valid)
        return beats, Mux(valid, passed, first)

    proof.holds(ring.beats_between(inner("sent"), inner("complete")) <= ring.slots)
    beats, first = follows(inner("complete"), *map(inner, ("valid_2", "reach_3", "passed_3")))
    for index, covered in enumerate(inner("covered")):
        slot = (inner("first_line") * ring.lanes + index) >> ring.offset_bits
        proof.holds((slot - inner("complete"))[: ring.slot_bits] < beats, inner("valid_2") & covered)
    cuts = [
        [inner(valid), *(inner(f"{name}_{stage}") for name in ("start", "reach", "passed", "size"))]
        for valid, stage in (("valid_1", 2), ("read_1", 1))
    ]
    for valid, word in (("o__valid", "o__payload"), ("skid_full", "skid")):
        cut = cut_layout(ring, 1)(inner(f"cutter.{word}"))
        cuts.append((inner(f"cutter.{valid}"), cut.start, cut.reach, cut.passed, cut.bytes))
    for valid, start, reach, passed, size in cuts:
        proof.holds(start[ring.offset_bits :] == first[: ring.slot_bits], valid)
        beats, first = follows(first, valid, reach, passed)
        proof.holds((size <= widest) & (start[: ring.offset_bits] + size <= beats * ring.bus_bytes), valid)
    proof.holds(inner("cutter.start")[ring.offset_bits :] == first)
    size, spare, remaining = (inner(f"cutter.{name}") for name in ("word_bytes", "spare", "remaining"))
    consistent = (spare <= size) & (remaining == (size - spare)[: len(remaining)])
    proof.holds((size <= widest) & consistent, inner("cutter.busy"))
    proof.prove(tmp_path)


def test_the_registers_answer_each_request_once_and_hold_the_answer(tmp_path):
    proof = Proof(unit := Registers(TINY))
    bus = unit.bus
    aw, w, ar = (channel_rule(proof, bus, name, ours=False) for name in ("aw", "w", "ar"))
    b, r = (channel_rule(proof, bus, name) for name in "br")
    proof.holds(aw == w)
    proof.holds(proof.balance(aw, b) == bus.bvalid)
    proof.holds(proof.balance(ar, r) == bus.rvalid + proof.inner("waiting"))
    stages = [
        proof.inner(f"counters_0.{name}") for name in ("waiting", *(f"answer_{n}" for n in range(1, 5)))
    ]
    proof.holds((sum(stages) == proof.inner("waiting")) & ~(bus.rvalid & proof.inner("waiting")))
    proof.prove(tmp_path)


def test_a_shared_port_keeps_the_handshakes_of_its_cores(tmp_path):
    proof = Proof(unit := Arbiter(replace(TINY, bursts=2), 3))
    for name in ("ar", "aw", "w"):
        channel_rule(proof, unit.port, name)
        taken = [channel_rule(proof, core, name, ours=False) for core in unit.cores]
        proof.holds(sum(taken) <= 1)
    for name in "rb":
        channel_rule(proof, unit.port, name, ours=False)
        proof.holds(sum(channel_rule(proof, core, name) for core in unit.cores) <= 1)
    proof.prove(tmp_path)


def test_a_router_keeps_the_handshakes_and_has_room_for_every_beat(tmp_path):
    config = replace(TINY, bus_bits=32, bursts=2, scratchpad=8 * KIB)
    proof = Proof(unit := Router(config))
    core, memory = unit.core, unit.memory
    for access in (unit.scratchpad.read, unit.scratchpad.write):
        proof.given(access.wanted, access.granted)
    moved = {}
    for name in ("ar", "aw", "w"):
        moved[name] = channel_rule(proof, core, name, ours=False)
        channel_rule(proof, memory, name)
    for name in "rb":
        channel_rule(proof, memory, name, ours=False)
        moved[name] = channel_rule(proof, core, name)

    ahead, arriving = proof.inner("ahead"), proof.inner("beats.i__valid")
    proof.holds((ahead == held_in(proof, "beats") + arriving) & (ahead <= 8))
    unanswered = proof.balance(moved["aw"] & core.awid, moved["b"] & proof.inner("answer_order.ring.popped"))
    proof.given(unanswered < config.bursts, core.awvalid & core.awid)
    proof.holds(unanswered == held_in(proof, "aw_bursts") + proof.inner("written"))
    proof.holds(unanswered <= config.bursts)
    proof.reaches(ahead == 8)
    proof.reaches(proof.inner("written") == config.bursts)
    proof.prove(tmp_path)


def test_each_bank_of_the_scratchpad_serves_one_core_and_starves_none(tmp_path):
    config = replace(TINY, bus_bits=32, cores=2, scratchpad=8 * KIB)
    proof, banks = Proof(unit := Scratchpad(config)), bank_count(config)
    accesses = [each for core in unit.cores for each in (core.read, core.write)]
    for bank in range(banks):
        here = [each.wanted & (each.beat % banks == bank) for each in accesses]
        granted = Cat(each.granted for each in accesses) & Cat(here)
        proof.holds(sum(granted) == Cat(here).any())
    for each in accesses:
        waiting, waited = each.wanted & ~each.granted, Signal(range(len(accesses) + 1))
        proof.m.d.sync += waited.eq(Mux(waiting, waited + 1, 0))
        proof.handshake(each.wanted, each.granted, each.beat, ours=False)
        proof.holds(each.wanted, each.granted)
        proof.holds(waited < len(accesses))
        proof.reaches(waited == len(accesses) - 1)
    proof.prove(tmp_path, depth=len(accesses) + 2)


def test_a_multicast_keeps_the_handshakes_and_takes_a_shared_read_from_all_cores_at_once(tmp_path):
    proof = Proof(unit := Multicast(replace(TINY, bus_bits=32, bursts=2)))
    taken = []
    for core, port in zip(unit.cores, unit.ports, strict=True):
        taken.append(channel_rule(proof, core, "ar", ours=False) & core.axes[0] & ~unit.halt)
        channel_rule(proof, port, "ar")
        channel_rule(proof, port, "r", ours=False)
        channel_rule(proof, core, "r")
        proof.holds((core.araddr == unit.cores[0].araddr) & (core.arlen == unit.cores[0].arlen), taken[-1])
    proof.holds(Cat(taken).all(), Cat(taken).any())
    proof.reaches(taken[0])
    proof.prove(tmp_path)


@pytest.mark.parametrize("name", HASHES)
def test_a_hash_gives_each_row_its_own_bank_and_slot(name, tmp_path):
    proof, fields, key_bits = Proof(), isa.UNIT_FIELDS[Unit.LOAD], KEY_BLOCK.bit_length() - 1
    first, second = proof.free(key_bits), proof.free(key_bits)
    slot_bits, multiplier = proof.free(fields["slot_bits"]), proof.free(fields["multiplier"])
    for lane_bits in range(1, key_bits + 1):
        span = Value.cast(1 << lane_bits) << slot_bits
        legal = multiplier[0] & (span <= KEY_BLOCK) & (first < span) & (second < span) & (first != second)
        (bank, slot), other = (HASHES[name](key, lane_bits, slot_bits, multiplier) for key in (first, second))
        proof.holds((bank < 1 << lane_bits) & (slot < 1 << slot_bits), legal)
        proof.holds((bank != other[0]) | (slot != other[1]), legal)
        proof.reaches(legal & (span == KEY_BLOCK))
    proof.prove(tmp_path, depth=2)


@pytest.mark.parametrize(
    "config", [PRESETS["fpga"], SMALL, replace(SMALL, lockstep=True)], ids=["fpga", "small", "lockstep"]
)
def test_dispatch_issues_each_kept_pair_once_and_no_other(config, tmp_path):
    proof = Proof(unit := Dispatcher(config.geometry))
    pair, active, fresh = unit.issues[-1].pair, proof.inner("active"), proof.inner("fresh")
    popped = proof.inner("jobs.popped")
    job = unit.job.shape()(popped[:-1])
    mask, left_over = job.masks[-1], proof.inner("left_over")
    owed, begun = Signal.like(mask), Signal()
    due = Mux(pair.start, mask, owed)
    word = unit.issues[-1].word
    tails = (pair.tail_keys & pair.kept.replicate(len(pair.tail_keys))) << word * config.geometry.tail_keys
    issued = Mux(pair.place.tail, tails, pair.kept << word)[: len(owed)]
    left = due & ~issued
    proof.m.d.sync += [owed.eq(left), begun.eq((begun | pair.start) & ~pair.end)]

    def several(bits, tail):
        keys = config.geometry.tail_keys
        words = Cat(bits[first : first + keys].any() for first in range(0, len(bits), keys))
        return Mux(tail, words & (words - 1), bits & (bits - 1)).any()

    proof.given(~job.place.tail | (config.geometry.tail_keys > 1))
    # What holds of every entry that goes into the queue holds of those that come out.
    proof.holds(proof.inner("jobs.pushed")[-1] == several(reduce(or_, unit.job.masks), unit.job.place.tail))
    proof.given(popped[-1] == several(reduce(or_, job.masks), job.place.tail), active)
    proof.holds(proof.inner("more_left") == several(left_over, job.place.tail), begun)
    proof.holds((due & issued).any() & (issued & ~due == 0), pair.kept)
    proof.holds(left == 0, pair.end)
    proof.holds(~begun, pair.start)
    proof.holds(Cat(each.pair.kept for each in unit.issues).any(), begun)
    waiting = proof.balance(unit.push, pair.start)
    proof.given(stored_in(proof, "jobs") < config.slack, unit.push)
    proof.holds(waiting == stored_in(proof, "jobs") + fresh)
    proof.holds(stored_in(proof, "jobs") <= config.slack)
    proof.holds(active == fresh | begun)
    proof.holds(Mux(begun, ~fresh & left_over.any() & (owed == left_over & mask), owed == 0))
    proof.holds(left_over & ~reduce(or_, job.masks) == 0, begun)
    proof.reaches(pair.end & ~pair.kept)
    proof.reaches(pair.start & proof.before(pair.end & begun))
    proof.prove(tmp_path)


def test_a_command_queue_never_overflows_and_holds_its_command(tmp_path):
    proof = Proof(queue := Queue(TINY.geometry, Unit.STORE))
    pending, running = proof.balance(queue.push, queue.done), proof.balance(moves(queue.command), queue.done)
    proof.given(~queue.full, queue.push)
    proof.given(running != 0, queue.done)

    stream_rule(proof, queue.command)
    proof.holds(pending <= QUEUE_DEPTH)
    proof.holds(pending == stored_in(proof, "commands") + queue.command.valid + running)
    proof.holds(queue.tail == (queue.oldest + pending)[: len(queue.tail)])
    for entry, is_pending in enumerate(queue.pending):
        proof.holds(is_pending == ((entry - queue.oldest)[: len(queue.oldest)] < pending))
    proof.reaches(queue.full & queue.done)
    proof.prove(tmp_path)
