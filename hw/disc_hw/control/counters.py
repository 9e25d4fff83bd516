"""The counters of a team of cores."""

import operator
from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa.buffers import PLANES
from disc.isa.instructions import Traffic
from disc.isa.registers import COUNTERS
from disc.numbers.formats import GROUP
from disc_hw.dma.rows import MOVED
from disc_hw.parts.pipeline import delay, register, wire
from disc_hw.parts.ram import Ram
from disc_hw.parts.trees import tree

COUNT_BITS = max(counter.bits for counter in COUNTERS.values())
BUS_EVENTS = ("read_bytes", "written_bytes", "scratchpad_bytes")


def counted(config: Config) -> list[str]:
    """The counters that a device has. With one core, `cycles` serves as `core_cycles`; the others read 0."""
    absent = {"scratchpad_bytes": not config.scratchpad_bytes}
    absent |= dict.fromkeys(("core_cycles", "sync_waits"), config.cores == 1)
    return [name for name in COUNTERS if not absent.get(name)]


def most_events(config: Config) -> dict[str, int]:
    """The most that one core adds to each of those counters in a cycle."""
    most = {
        **dict.fromkeys(("useful", "padding", "imbalance"), config.lanes * config.width * PLANES),
        **dict.fromkeys(BUS_EVENTS, 2 * config.bus_bytes),
        **{f"{kind.name.lower()}_bytes": 2 * (2 ** MOVED["bytes"].width - 1) for kind in Traffic},
        "pairs_kept": config.lanes,
        "saturations": config.lanes + config.vector_width // GROUP,
    }
    return {name: most.get(name, 1) for name in counted(config)}


def events_signature(config: Config) -> wiring.Signature:
    """What a core reports in each cycle."""
    outer = ("cycles", "core_cycles", *BUS_EVENTS)
    most = most_events(config)
    return wiring.Signature({name: Out(range(most[name] + 1)) for name in most if name not in outer})


class Counters(wiring.Component):
    """`clear` zeroes the counts. While `counting`, each adds its input in `events`.

    Only a count's low bits are a register. One adder takes the counts in turn, and brings their copies
    in a RAM up to date before those bits can wrap. After `ask`, `answer` pulses with the `count` of
    number `asked` in `counted`, which must hold until then.

    Latency: 2 cycles for an event; at most 4 more than there are counters for an answer.
    Throughput: all events in every cycle. Back-pressure: none; ask once at a time.
    """

    clear: Signal
    counting: Signal
    events: Any
    ask: Signal
    asked: Signal
    answer: Signal
    count: Signal

    def __init__(self, config: Config) -> None:
        self._most = {name: most * config.cores for name, most in most_events(config).items()}
        events = {name: Out(range(most + 1)) for name, most in self._most.items()}
        super().__init__(
            {
                **dict.fromkeys(("clear", "counting", "ask"), In(1)),
                "events": In(wiring.Signature(events)),
                "asked": In(range(len(events))),
                "answer": Out(1),
                "count": Out(COUNT_BITS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        clearing = Signal(init=1)
        m.d.sync += clearing.eq(self.clear)
        lows = self._count_low_bits(m, clearing)

        turn = Signal.like(self.asked)
        turns = Signal(len(lows))  # the same, with a bit for each
        first_round = Signal()
        waiting = Signal()
        served = wire(m, waiting & ~clearing & (turn == self.asked), "served")
        m.d.sync += [
            turns.eq(Mux(clearing, 1, turns.rotate_left(1))),
            turn.eq(Mux(clearing | turns[-1], 0, turn + 1)),
            first_round.eq(clearing | first_round & ~turns[-1]),
            waiting.eq(self.ask | waiting & ~served),
        ]

        def in_turn(values: list[Any], name: str) -> Signal:
            chosen = [Mux(now, value, 0) for now, value in zip(turns, values, strict=True)]
            return delay(m, tree(chosen, operator.or_), 2, name)

        m.submodules.counts = counts = Ram(COUNT_BITS, len(lows))
        low, mask = in_turn(lows, "low"), in_turn([2 ** len(each) - 1 for each in lows], "mask")
        before = register(m, Mux(register(m, first_round, "empty"), 0, counts.read.data), "before")
        growth = register(m, (low - before)[: len(low)] & mask, "growth")
        count = register(m, (register(m, before, "kept") + growth)[:COUNT_BITS], "new_count")
        m.d.comb += [
            counts.read.enable.eq(1),
            counts.read.address.eq(turn),
            counts.write.enable.eq(1),
            counts.write.address.eq(delay(m, turn, 4, "turn", reset=True)),
            counts.write.data.eq(count),
            self.answer.eq(delay(m, served, 4, "answer", reset=True)),
            self.count.eq(count),
        ]
        return m

    def _count_low_bits(self, m: Module, clearing: Signal) -> list[Signal]:
        """Enough of them for a round's events."""
        counting, lows = delay(m, self.counting, 1, "counting", reset=True), []
        for name, most in self._most.items():
            low = Signal(range(most * len(self._most) + 1), name=name, reset_less=True)
            event = register(m, getattr(self.events, name), f"{name}_event")
            with m.If(clearing):
                m.d.sync += low.eq(0)
            with m.Elif(counting):
                m.d.sync += low.eq(low + event)
            lows.append(low)
        return lows
