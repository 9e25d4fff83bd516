"""Sparse dispatch: a lane's walk over its own part of the mask."""

from operator import or_
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.isa.buffers import Geometry
from disc_hw.array.layouts import dispatched_lanes, has_tails, issue_layout, job_layout, pair_layout
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.ring import Ring
from disc_hw.parts.trees import tree
from disc_hw.ports import operand_layout


def _lowest(m: Module, bits: Any) -> Any:
    """The position of the lowest set bit, if there is one. All nibbles are searched at once."""
    in_nibble = Cat(Const(max((n & -n).bit_length() - 1, 0), 2) for n in range(16))
    nibbles = [bits[first : first + 4] for first in range(0, len(bits), 4)]
    number = Signal(range(len(nibbles)), name="lowest_nibble")
    for index, nibble in reversed(list(enumerate(nibbles))):
        with m.If(nibble.any()):
            m.d.comb += number.eq(index)
    places = wire(m, Cat(in_nibble.word_select(nibble, 2) for nibble in nibbles), "lowest_places")
    return Cat(places.word_select(number, 2), number)


def _at_least(m: Module, bits: Any, count: int) -> Any:
    """Whether so many are set, without the wait for a carry. Their number is a power of two."""
    reached = [bits]  # for each stretch of the bits, whether it has one, two, and so on
    while len(reached[0]) > 1:
        half = len(reached[0]) // 2
        low, high = ([each[first : first + half] for each in reached] for first in (0, half))
        reached = []
        for total in range(min(2 * len(low), count)):
            ways = [
                low[n] & high[total - 1 - n] for n in range(min(total, len(low))) if total - 1 - n < len(low)
            ]
            reached.append(wire(m, tree([*ways, *low[total:][:1], *high[total:][:1]], or_), "reached"))
    return reached[count - 1] if len(reached) == count else Const(0)


class Dispatcher(wiring.Component):
    """Queues jobs, and issues one pair for each set bit of a job's mask, lowest slot first.

    In lockstep it serves all lanes, and walks the union of their masks. A pair's accumulator is its
    slot's, or if `packed`, its lane's next one since the first row's job. A `tail` job's pair takes all the
    kept keys of a word. A job's `query` follows it by QUERY_LATENCY, and so does a pair's `operand`.

    Latency: 2 cycles from `push` to the first pair. Throughput: a pair each cycle, also across jobs; an
    empty mask takes one, and a mix's job at least `Geometry.shortest_mix`. Between a score's pair and a
    mix's lie at least TURNAROUND idle cycles. Back-pressure: none; at most `slack` jobs may be waiting.
    """

    TURNAROUND = 4
    """A mix reads its accumulator before the multipliers, and a score after them."""
    QUERY_LATENCY = 2

    packed: Signal
    push: Signal
    job: Any
    query: Any
    issues: Any
    operand: Any

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "packed": In(1),
                "push": In(1),
                "job": In(job_layout(geometry)),
                "query": In(operand_layout(geometry.width)),
                "issues": Out(issue_layout(geometry)).array(dispatched_lanes(geometry)),
                "operand": Out(operand_layout(geometry.width)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        geometry = self._geometry
        entry = data.StructLayout({"job": job_layout(geometry), "more": 1})
        m.submodules.jobs = jobs = Ring(entry, geometry.slack)
        m.submodules.queries = queries = Ring(self.query.shape(), geometry.slack)
        job, pair = jobs.popped.job, Signal(pair_layout(geometry))

        active = Signal()
        fresh = Signal()
        left_over = Signal(geometry.key_slots, reset_less=True)
        remaining = wire(m, Mux(fresh, tree(list(job.masks), or_), left_over), "remaining")
        after = wire(m, (remaining & (remaining - 1))[: len(remaining)], "after")
        slot = wire(m, _lowest(m, remaining)[: exact_log2(len(remaining))], "slot")
        word = wire(m, slot, "word")
        m.d.comb += pair.place.eq(job.place)
        if has_tails(geometry):
            self._take_tails(m, job, pair, remaining, slot, after, word)
        # It decides on the next job, so it is found a cycle ahead.
        more_left = register(m, self._takes(m, remaining, job.place.tail, 3), "more_left")
        more = Mux(fresh, jobs.popped.more, more_left)
        recent = Signal(self.TURNAROUND)
        mixed = Signal()
        turning = wire(m, fresh & (job.place.mix != mixed) & recent.any(), "turning")
        issuing = wire(m, active & ~turning, "issuing")
        more = wire(m, more | self._too_short(m, job, fresh), "goes_on")
        continues = turning | active & more

        m.d.comb += [
            jobs.push.eq(self.push),
            jobs.pushed.job.eq(self.job),
            jobs.pushed.more.eq(self._takes(m, tree(list(self.job.masks), or_), self.job.place.tail, 2)),
            jobs.pop.eq(jobs.any & ~continues),
            queries.push.eq(delay(m, self.push, self.QUERY_LATENCY, "pushed", reset=True)),
            queries.pushed.eq(self.query),
            queries.pop.eq(delay(m, jobs.pop, self.QUERY_LATENCY, "popped", reset=True)),
            self.operand.eq(queries.popped),
            pair.kept.eq(issuing & remaining.any()),
            pair.start.eq(issuing & fresh),
            pair.end.eq(issuing & ~more),
            pair.place.mix.eq(issuing & job.place.mix),
            pair.place.hold.eq(0),
        ]
        m.d.sync += [active.eq(continues | jobs.any), fresh.eq(jobs.pop | turning), left_over.eq(after)]
        m.d.sync += recent.eq(recent << 1 | issuing)
        with m.If(issuing):
            m.d.sync += mixed.eq(job.place.mix)

        taken = wire(m, remaining & ~after, "taken")
        for issue, mask in zip(self.issues, job.masks, strict=True):
            own = issue.pair
            m.d.comb += [own.eq(pair), issue.word.eq(word)]
            if geometry.lockstep:
                keys = geometry.tail_keys
                words = [(mask & taken)[first : first + keys] for first in range(0, len(mask), keys)]
                kept_keys = wire(m, tree(words, or_), "kept_keys")
                m.d.comb += [own.tail_keys.eq(kept_keys), own.kept.eq(issuing & kept_keys.any())]
            m.d.comb += issue.sum.eq(self._offset(m, job, own, fresh, slot))
        return m

    def _words(self, m: Module, bits: Any) -> Signal:
        """Those of tails that have a kept key."""
        keys = self._geometry.tail_keys
        return wire(m, Cat(bits[n : n + keys].any() for n in range(0, len(bits), keys)), "words")

    def _takes(self, m: Module, bits: Any, tail: Any, pairs: int) -> Any:
        """Whether a mask makes at least so many."""
        bits = wire(m, bits, "bits")
        if not has_tails(self._geometry):
            return _at_least(m, bits, pairs)
        return Mux(tail, _at_least(m, self._words(m, bits), pairs), _at_least(m, bits, pairs))

    def _too_short(self, m: Module, job: Any, fresh: Signal) -> Any:
        """Whether a mix's job must go on after this cycle, with pairs that are not kept."""
        if (least := self._geometry.shortest_mix) == 1:
            return 0
        left = Signal(range(least - 1), name="cycles_left", reset_less=True)
        m.d.sync += left.eq(Mux(fresh, least - 2, left - left.any()))
        return job.place.mix & (fresh | left.any())

    def _offset(self, m: Module, job: Any, pair: Any, fresh: Signal, slot: Signal) -> Any:
        """Of a pair's accumulator from its job's."""
        if not self._geometry.sar:
            return slot
        issued = Signal.like(job.place.accumulator, name="issued", reset_less=True)
        rank = wire(m, Mux(fresh & ~job.place.hold, 0, issued), "rank")
        m.d.sync += issued.eq(Mux(pair.kept & ~pair.place.tail, rank + 1, rank))
        return Mux(self.packed, rank, slot)

    def _take_tails(
        self, m: Module, job: Any, pair: Any, remaining: Signal, slot: Signal, after: Signal, word: Signal
    ) -> None:
        """For a `tail` job, override what is left `after` this cycle's pair."""
        keys = self._geometry.tail_keys
        low = exact_log2(keys)
        m.d.comb += [pair.tail_word.eq(slot[low:]), pair.tail_keys.eq(1 << slot[:low])]
        words = self._words(m, remaining)
        others = wire(m, (words & (words - 1))[: len(words)], "other_words")
        with m.If(job.place.tail):
            m.d.comb += [
                after.eq(remaining & Cat(bit.replicate(keys) for bit in others)),
                pair.tail_keys.eq(remaining.word_select(slot[low:], keys)),
                word.eq(slot[low:]),
            ]


def dispatched(m: Module, dispatcher: Dispatcher, mode: Any, push: Any, job: Any, operand: Any) -> list[Any]:
    """The issues. A job of `matmul` or `sliced` passes by the dispatcher, as one pair."""
    m.d.comb += [
        dispatcher.push.eq(push & mode.sparse),
        dispatcher.job.eq(job),
        dispatcher.query.eq(operand),
        dispatcher.packed.eq(mode.packed),
    ]
    plain: Any = Signal.like(dispatcher.issues[0], name="plain")
    m.d.comb += [plain.pair.kept.eq(push), plain.pair.place.eq(job.place), plain.pair.place.mix.eq(0)]
    return [plain.shape()(wire(m, Mux(mode.sparse, each, plain), "issue")) for each in dispatcher.issues]
