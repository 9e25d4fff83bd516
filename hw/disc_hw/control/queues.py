"""The units' queues, and the scoreboard that makes them behave as if run in program order."""

import operator
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import Geometry
from disc.isa.instructions import QUEUE_DEPTH, Unit
from disc_hw import ports
from disc_hw.control.renamer import can_follow, claim_layout, possible_claims
from disc_hw.parts.pipeline import register, wire
from disc_hw.parts.ring import Ring
from disc_hw.parts.trees import tree

ENTRY = data.StructLayout({"number": range(QUEUE_DEPTH), "valid": 1})
"""One of a queue's, or none."""


def needed_bits(geometry: Geometry, unit: Unit) -> int:
    """Of a command. Its unit has no use for the registers' numbers, or for the parts of others' buffers."""
    layout = ports.command_layout(geometry, unit)
    needed: Any = layout.from_bits(2**layout.size - 1)
    used = {use.buffer for each in isa.instructions_of(geometry, unit) for use in (*each.reads, *each.writes)}
    parts = {buffer.value: needed.part[buffer.value] * (buffer in used) for buffer in geometry.buffers}
    fields = {name: needed.instruction[name] for name, _ in needed.instruction.shape()}
    values = {name: needed[name] for name in isa.REGISTER_FIELDS[unit]}
    if "sharers" in values and not geometry.multicore:
        values["sharers"] = 0
    instruction = fields | dict.fromkeys(values, 0)
    return layout.const({**values, "part": parts, "instruction": instruction}).as_bits()


class Queue(wiring.Component):
    """One unit's commands, each from `push` until the unit reports it `done`.

    Each queue names its youngest entry that is in `conflict` with the `claim`, or is `named`. A command
    remembers those `conflicts`, and is offered to the unit once all have `ended`. Queues end their commands
    in order, so the older entries need no watching. It waits only for older ones, so nothing can deadlock.

    Latency: 1 cycle from `claim` to `conflict` and from `done` to `ended`; 2 from `push`, or from the last
    conflict's end, to `command`. Throughput: a command each cycle. Back-pressure: never `push` when `full`;
    `command` holds until taken.
    """

    push: Signal
    pushed: Any
    claim: Any
    named: Signal
    conflict: Any
    ended: Any
    conflicts: Any
    endings: Any
    pending: Signal
    full: Signal
    tail: Signal
    oldest: Signal
    awaited: Signal
    command: stream.Interface
    done: Signal

    def __init__(self, geometry: Geometry, unit: Unit) -> None:
        self._layout = ports.command_layout(geometry, unit)
        self._possible = possible_claims(geometry, unit).as_bits()
        self._needed = needed_bits(geometry, unit)
        self._followed = [earlier for earlier in Unit if can_follow(geometry, unit, earlier)]
        super().__init__(
            {
                "push": In(1),
                "pushed": In(self._layout),
                "claim": In(claim_layout(geometry)),
                "named": In(QUEUE_DEPTH),
                **dict.fromkeys(("conflict", "ended"), Out(ENTRY)),
                **dict.fromkeys(("conflicts", "endings"), In(data.ArrayLayout(ENTRY, len(Unit)))),
                "pending": Out(QUEUE_DEPTH),
                "full": Out(1),
                "tail": Out(range(QUEUE_DEPTH)),  # the entry that the next push takes
                "oldest": Out(range(QUEUE_DEPTH)),  # the one that ends next
                "awaited": Out(len(Unit)),  # the queues that the next command still waits for
                "command": Out(stream.Signature(self._layout)),
                "done": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        kept = [bit for bit in range(self._layout.size) if self._needed >> bit & 1]
        m.submodules.commands = commands = Ring(len(kept), QUEUE_DEPTH)
        tail, head, oldest = self.tail, Signal.like(self.tail, name="head"), self.oldest
        m.d.sync += [tail.eq(tail + self.push), head.eq(head + commands.pop), oldest.eq(oldest + self.done)]
        m.d.sync += self.pending.eq(self.pending & ~(self.done << oldest) | self.push << tail)
        m.d.sync += [self.ended.number.eq(oldest), self.ended.valid.eq(self.done)]

        fills = wire(m, self.push << tail, "fills")
        self._find_conflict(m, fills)
        waits = [self._wait(m, unit, fills) for unit in Unit]
        blocked = tree(waits, operator.or_)
        free = ~self.command.valid | self.command.ready
        pushed, popped = Value.cast(self.pushed), dict(zip(kept, commands.popped, strict=True))
        m.d.comb += [
            self.full.eq(self.pending.all()),
            commands.push.eq(self.push),
            commands.pushed.eq(Cat(pushed[bit] for bit in kept)),
            self.awaited.eq(Mux(commands.any, Cat(each.bit_select(head, 1) for each in waits), 0)),
            commands.pop.eq(commands.any & free & ~blocked.bit_select(head, 1)),
            self.command.payload.eq(Cat(popped.get(bit, Const(0, 1)) for bit in range(len(pushed)))),
        ]
        with m.If(free):
            m.d.sync += self.command.valid.eq(commands.pop)
        return m

    def _find_conflict(self, m: Module, fills: Signal) -> None:
        claim, clashes = self.claim, []
        for entry in range(QUEUE_DEPTH):
            kept = register(m, claim.as_value(), f"claim_{entry}", fills[entry])
            held: Any = data.View(claim.shape(), kept & self._possible)
            clashes.append((held.writes & (claim.reads | claim.writes) | held.reads & claim.writes).any())
        found = wire(m, register(m, Cat(clashes) | self.named, "clashes") & self.pending, "found")
        # Entries below the tail are younger than the others.
        young = wire(m, found & ~(-1 << self.tail)[:QUEUE_DEPTH], "young")
        chosen = wire(m, Mux(young.any(), young, found), "candidates")
        m.d.comb += self.conflict.valid.eq(found.any())
        for entry in range(QUEUE_DEPTH):
            with m.If(chosen[entry]):
                m.d.comb += self.conflict.number.eq(entry)

    def _wait(self, m: Module, unit: Unit, fills: Signal) -> Signal:
        """A bit for each entry: whether it waits for that unit's queue."""
        waiting, index = (
            Signal(QUEUE_DEPTH, name=f"waiting_for_{unit}", reset_less=True),
            list(Unit).index(unit),
        )
        if unit not in self._followed:
            return waiting
        conflict, ended = self.conflicts[index], self.endings[index]
        numbers: Any = Signal(
            data.ArrayLayout(len(ended.number), QUEUE_DEPTH), name=f"awaited_in_{unit}", reset_less=True
        )
        with m.If(ended.valid):
            m.d.sync += waiting.eq(waiting & Cat(number != ended.number for number in numbers))
        with m.If(self.push):
            for entry, filled in enumerate(fills):
                with m.If(filled):
                    m.d.sync += [waiting[entry].eq(conflict.valid), numbers[entry].eq(conflict.number)]
        return waiting
