"""One lane: a bank, a dispatcher, a dot-product unit and its accumulators."""

from itertools import chain
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from disc.isa.buffers import PLANES, Geometry
from disc.numbers import formats
from disc_hw.array import layouts
from disc_hw.array.accumulators import Accumulators
from disc_hw.array.dispatch import Dispatcher, dispatched
from disc_hw.array.multipliers import Multipliers
from disc_hw.array.partials import PartialQueue
from disc_hw.array.planes import Runs
from disc_hw.array.softmax import TOP, Exponential, ScoreRounder
from disc_hw.array.tails import Tails
from disc_hw.parts.pipeline import delay, wire
from disc_hw.parts.ram import PartedRam, read_port, write_port
from disc_hw.parts.trees import tree
from disc_hw.ports import operand_layout

# Stages, in cycles after the bank is read.
_MULTIPLY = 1
_ACCUMULATE = _MULTIPLY + Multipliers.DOT_LATENCY
_SUMMED = _ACCUMULATE + 1
_SCORED = _SUMMED + ScoreRounder.LATENCY
_MIXED = _MULTIPLY + Multipliers.SUMS_LATENCY
# `mix` first reads the pair's sum and turns it into a probability.
_MIX_LEAD = 2 + ScoreRounder.LATENCY + Exponential.LATENCY - _MULTIPLY


class Lane(wiring.Component):
    """`matmul` and `sliced` take each job as one pair, in step with the other lanes. `score` and `mix`
    queue their jobs, run at the lane's own pace, and queue a `partial` for each.

    In `lockstep`, those come as each cycle's `issue`, and their `products` leave at once.

    The `operand`, and what a set of slices needs, follow the job by the latencies named after them. So all
    lanes share those pipelines.

    Latency: SUM_LATENCY from a `matmul` job to `sums`. Throughput: a pair each cycle.
    Back-pressure: none; at most `slack` jobs may be pushed and not yet popped.
    """

    OPERAND_LATENCY = 1 + _MULTIPLY
    JOINS_LATENCY = OPERAND_LATENCY + Multipliers.SUMS_LATENCY + 1
    UPDATE_LATENCY = JOINS_LATENCY + 1
    UPDATED_LATENCY = UPDATE_LATENCY + 2
    SUM_LATENCY = 1 + _SUMMED

    mode: Any
    push: Signal
    job: Any
    operand: Any
    slices: Any
    joins: Signal
    ends_of_runs: Any
    position: Signal
    update: Any
    bank: Any
    bank_pieces: Signal
    load: Any
    unload: Any
    sums: Any
    scores: Any
    pop: Signal
    more: Signal
    partial: Any
    multiplied: Signal
    narrow: Signal
    absent: Signal
    mixed: Signal
    saturated: Signal
    issue: Any
    products: Any
    follows: Signal
    ends: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        depth, results = layouts.accumulator_depth(geometry), layouts.results_depth(geometry)
        lockstep = {
            "issue": In(layouts.issue_layout(geometry)),
            "products": Out(layouts.share_shape(geometry)).array(geometry.width),
            "follows": Out(1),  # another pair of the same job
        }
        slicing = {
            "slices": In(layouts.slices_layout(geometry)),
            "joins": In(PLANES - 1),
            "ends_of_runs": In(data.ArrayLayout(range(PLANES), PLANES)),
            "position": In(range(layouts.MOST_SLICES)),
            "update": In(layouts.update_layout(geometry)),
        }
        super().__init__(
            {
                **(
                    lockstep
                    if geometry.lockstep
                    else {"push": In(1), "job": In(layouts.job_layout(geometry))}
                ),
                **(slicing if geometry.slicing else {}),
                "mode": In(layouts.MODE),
                "operand": In(operand_layout(geometry.width)),
                "load": In(write_port(layouts.CARRIED, depth)),
                "unload": In(read_port(layouts.CARRIED, depth)),
                "bank": In(write_port(geometry.operand_bits, geometry.bank_parts * geometry.bank_words)),
                "bank_pieces": In(geometry.tail_keys),
                "sums": Out(write_port(layouts.SUM, results)),
                "scores": Out(write_port(layouts.SCORE, results)),
                "ends": Out(1),  # a job, whose partial can be popped from the next cycle
                "pop": In(1),
                "more": In(1),
                "partial": Out(layouts.partial_layout(geometry, geometry.piece_width)),
                "multiplied": Out(1),
                "narrow": Out(1),
                "absent": Out(range(geometry.width // formats.GROUP)),  # groups of a tail's word without keys
                "mixed": Out(1),  # a pair's last word
                "saturated": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # Steady long before it is used, so each lane may keep a copy near its loads.
        self._mode = delay(m, self.mode, 1, "mode", reset=True)
        geometry, mode = self._geometry, self._mode
        issued, query = self._issue(m)

        stages = [Signal.like(issued, name="pair_0")]
        led = delay(m, issued, _MIX_LEAD, "lead", reset=True)
        m.d.comb += stages[0].eq(Mux(led.place.mix, led, Mux(issued.place.mix, 0, issued)))
        for stage in range(1, _SCORED + 1):
            stages.append(Signal.like(issued, name=f"pair_{stage}"))
            m.d.sync += stages[stage].eq(stages[stage - 1])

        m.submodules.multipliers = multipliers = Multipliers(geometry)
        m.submodules.rounder = rounder = ScoreRounder()
        m.submodules.exponential = exponential = Exponential(geometry)
        pair, probability = stages[_MULTIPLY], Signal.like(exponential.probability)
        with m.If(pair.kept & pair.place.mix & ~pair.place.tail):
            m.d.comb += probability.eq(exponential.probability)
        initial = self._weigh_groups(m, stages, multipliers, probability)
        octave = Value.cast(query)[formats.SCORE_FRACTION_BITS : TOP.width]
        m.d.comb += [
            multipliers.mix.eq(stages[_MULTIPLY].place.mix),
            multipliers.sliced.eq(mode.sliced),
            multipliers.follows.eq(stages[_MULTIPLY].place.mix & ~stages[_MULTIPLY].end),
            multipliers.weights.eq(self._read_bank(m, stages[0])),
            multipliers.operand.eq(self.operand),
            rounder.sum.eq(self._accumulate(m, issued, stages[_ACCUMULATE - 1], multipliers, initial)),
            rounder.shift.eq(mode.shift),
            exponential.score.eq(rounder.score),
            exponential.top.eq(delay(m, octave, _MIX_LEAD - _MULTIPLY, "top") << formats.SCORE_FRACTION_BITS),
        ]

        if not geometry.lockstep:
            m.d.comb += [multipliers.queued.eq(mode.sparse), multipliers.query.eq(query)]

        multiplied, summed, scored = stages[_MULTIPLY], stages[_SUMMED], stages[_SCORED]
        m.d.comb += [
            self.sums.enable.eq(~mode.sparse & summed.kept & summed.place.finish),
            self.sums.address.eq(summed.place.accumulator),
            self.sums.data.eq(rounder.sum),
            self.scores.enable.eq(mode.sparse & ~scored.place.mix & scored.kept & scored.place.finish),
            self.scores.address.eq(scored.place.accumulator),
            self.scores.data.eq(rounder.score),
            self.saturated.eq(self.scores.enable & rounder.saturated & ~mode.repeat),
            self.multiplied.eq(multiplied.kept),
            self.narrow.eq(multiplied.place.narrow),
            self.mixed.eq(multiplied.place.mix & multiplied.kept & multiplied.place.finish),
        ]
        self._queue_partials(m, stages, multipliers, rounder.score, probability)
        return m

    def _read_bank(self, m: Module, pair: Any) -> Value:
        """A RAM for each key of a word of tails, since they arrive one at a time."""
        geometry, words = self._geometry, []
        size = geometry.operand_bits * formats.GROUP // geometry.width
        for index, chosen in enumerate(self.bank_pieces):
            written = self.bank.data[index * size :][: None if index + 1 == geometry.tail_keys else size]
            ram = PartedRam(len(written), geometry.bank_parts, geometry.bank_words, geometry.single_port)
            m.submodules[f"bank_{index}"] = ram
            m.d.comb += [
                ram.write.enable.eq(self.bank.enable & chosen),
                ram.write.address.eq(self.bank.address),
                ram.write.data.eq(written),
                ram.read.enable.eq(pair.kept & ~pair.place.hold),
                ram.read.address.eq(Cat(pair.place.part, pair.place.bank)),
            ]
            words.append(ram.read.data)
        return Cat(words)

    def _weigh_groups(self, m: Module, stages: list[Any], multipliers: Multipliers, probability: Any) -> Any:
        """Say which groups count, and with what probabilities. Returns the sum that a score starts from."""
        pair, groups = stages[_MULTIPLY], len(multipliers.kept)
        m.d.comb += multipliers.kept.eq(pair.kept.replicate(groups))
        m.d.comb += [each.eq(probability) for each in multipliers.probabilities]
        if not layouts.has_tails(self._geometry):
            return 0
        m.submodules.tails = tails = Tails(self._geometry)
        for port, stage, mix in ((tails.scoring, _ACCUMULATE - 1, 0), (tails.mixing, _MULTIPLY - 1, 1)):
            own = stages[stage]
            m.d.comb += [port.eq(own), port.kept.eq(own.kept & self._mode.tail & (own.place.mix == mix))]
        m.d.comb += [
            tails.probability.eq(probability),
            *(port.eq(term) for port, term in zip(tails.terms, multipliers.terms, strict=False)),
            *(
                port.eq(own)
                for port, own in zip(multipliers.probabilities, tails.probabilities, strict=False)
            ),
        ]
        with m.If(pair.kept & pair.place.tail):
            m.d.comb += [
                multipliers.kept.eq(pair.tail_keys),
                self.absent.eq(groups - tree(list(pair.tail_keys))),
            ]
        return tails.initial

    def _issue(self, m: Module) -> tuple[Any, Any]:
        """The pair, and a cycle later its query."""
        if self._geometry.lockstep:
            issue, query = self.issue, self.operand
        else:
            m.submodules.dispatcher = dispatcher = Dispatcher(self._geometry)
            [issue] = dispatched(m, dispatcher, self._mode, self.push, self.job, self.operand)
            query = dispatcher.operand
        issue = delay(m, issue, 1, "issue", reset=True)
        pair = wire(m, issue.pair, "issued")
        m.d.comb += [
            pair.place.bank.eq(issue.pair.place.bank + issue.word),
            pair.place.accumulator.eq(issue.pair.place.accumulator + issue.sum),
        ]
        return pair, query

    def _accumulate(
        self, m: Module, issued: Any, reading: Any, multipliers: Multipliers, initial: Any
    ) -> Signal:
        """Add each dot product to its accumulator and give the sum; for `mix`, only read it."""
        m.submodules.accumulators = accumulators = Accumulators(self._geometry)
        mix, adds = (
            issued.place.mix,
            reading.kept & ~reading.place.mix & ~reading.place.tail & ~self._mode.sliced,
        )
        wiring.connect(m, wiring.flipped(self.load), accumulators.load)
        wiring.connect(m, wiring.flipped(self.unload), accumulators.unload)
        m.d.comb += [
            multipliers.wanted.eq(adds),
            accumulators.enable.eq(Mux(mix, issued.kept & ~issued.place.tail, adds)),
            accumulators.address.eq(Mux(mix, issued.place.accumulator, reading.place.accumulator)),
            accumulators.add.eq(~mix),
            accumulators.clear.eq(~mix & reading.place.clear),
            accumulators.loaded.eq(mix & issued.place.loaded),
            accumulators.initial.eq(initial),
            accumulators.term.eq(multipliers.dot),
        ]
        if self._geometry.slicing:
            self._add_slices(m, multipliers, accumulators)
        return accumulators.total

    def _add_slices(self, m: Module, multipliers: Multipliers, accumulators: Accumulators) -> None:
        m.submodules.runs = runs = Runs(self._geometry)
        ports = (*chain(*runs.sums), *runs.ones, *accumulators.terms)
        values = (*chain(*multipliers.plane_sums), *multipliers.plane_ones, *runs.terms)
        m.d.comb += [
            *(port.eq(value) for port, value in zip(ports, values, strict=True)),
            multipliers.slices.eq(self.slices),
            runs.enable.eq(self._mode.sliced),
            runs.joins.eq(self.joins),
            runs.ends.eq(self.ends_of_runs),
            runs.position.eq(self.position),
            accumulators.update.eq(self.update),
        ]

    def _queue_partials(
        self, m: Module, stages: list[Any], multipliers: Multipliers, score: Signal, probability: Any
    ) -> None:
        geometry = self._geometry
        m.submodules.partials = partials = PartialQueue(geometry)

        scored = stages[_SCORED]
        peak = Signal(layouts.SCORE, reset_less=True)
        with m.If(scored.kept & (scored.start | (score > peak))):
            m.d.sync += peak.eq(score)
        with m.Elif(scored.start):
            m.d.sync += peak.eq(formats.NO_SCORE)

        mixing = stages[_MIXED - 1]
        probability = delay(m, probability, _MIXED - 1 - _MULTIPLY, "probability")
        total = Signal(formats.BLOCK_TOTAL_BITS, reset_less=True)
        m.d.sync += total.eq(Mux(mixing.start, 0, total) + (probability.value << probability.shift))

        scored_all = Signal()
        m.d.sync += scored_all.eq(~scored.place.mix & scored.end)
        m.d.comb += [
            partials.push.eq(scored_all | (stages[_MIXED].place.mix & stages[_MIXED].end)),
            partials.pushed.peak.eq(peak),
            partials.pushed.total.eq(total),
            partials.mixed.eq(~scored_all),
            partials.pop.eq(self.pop),
            partials.more.eq(self.more),
            self.ends.eq(partials.push),
            self.partial.eq(partials.popped),
        ]
        sums = self.products if geometry.lockstep else partials.pushed.sums
        m.d.comb += [port.eq(each) for port, each in zip(sums, multipliers.sums, strict=True)]
        if geometry.lockstep:
            m.d.comb += self.follows.eq(stages[_MIXED].place.mix & ~stages[_MIXED].end)
