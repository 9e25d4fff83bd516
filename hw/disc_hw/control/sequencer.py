"""The sequencer: runs a program's arithmetic and loops, and deals the rest to the units' queues."""

import itertools
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc.isa import instructions as isa
from disc.isa.buffers import Geometry
from disc.isa.instructions import QUEUE_DEPTH, Unit
from disc_hw import ports
from disc_hw.control.fetch import FETCH_PORTS, InstructionCache
from disc_hw.control.queues import Queue
from disc_hw.control.renamer import Renamer
from disc_hw.parts.pipeline import register, wire
from disc_hw.parts.ram import Ram
from disc_hw.parts.trees import tree

_DSP_BITS = 18


def _multiply(m: Module, a: Any, b: Any) -> Any:
    """The low ADDRESS_BITS of a × b, a cycle later. The register lies between the DSPs and their sum."""
    terms = []
    for i, j in itertools.product(range(0, len(a), _DSP_BITS), range(0, len(b), _DSP_BITS)):
        if i + j < isa.ADDRESS_BITS:
            piece = (a[i:][:_DSP_BITS] * b[j:][:_DSP_BITS])[: isa.ADDRESS_BITS - i - j]
            terms.append(register(m, piece, f"product_{i}_{j}").shift_left(i + j))
    return tree(terms)


class Sequencer(wiring.Component):
    """Runs the `program` from `start` until `halt` or an `illegal` instruction, then pulses `finished`.

    Register 0 reads as zero. An illegal instruction stops new ones; those in the queues complete.
    `load_position` and `store_position` follow the oldest unfinished command of each queue by a cycle.
    After a `sync`, `arrived` rises once its transfers have ended, and holds until `released` pulses.
    Latency and throughput: 5 cycles an instruction (6 for `lookup`), plus cache misses.
    Back-pressure: it waits while the instruction's queue is full, or a `sync` holds the instruction back.
    """

    start: Signal
    program: Signal
    busy: Signal
    finished: Signal
    illegal: Signal
    position: Signal
    load_position: Signal
    store_position: Signal
    waiting: Signal
    array_awaits: Signal
    count: Signal
    rank: Signal
    arrived: Signal
    released: Signal
    fetch: stream.Interface
    fetched_valid: Signal
    fetched: Signal

    def __init__(self, geometry: Geometry) -> None:
        self._geometry = geometry
        super().__init__(
            {
                "start": In(1),
                "program": In(isa.ADDRESS_BITS),
                "busy": Out(1),
                "finished": Out(1),
                "illegal": Out(1),
                **dict.fromkeys(("position", "load_position", "store_position"), Out(isa.POSITION_BITS)),
                "waiting": Out(len(Unit)),
                "array_awaits": Out(len(Unit)),  # the queues that the array's next command waited for
                "count": In(isa.ROW_COUNT_BITS),
                "rank": In(isa.RANK_BITS),
                "arrived": Out(1),
                "released": In(1),
                **FETCH_PORTS,
                **{unit.value: In(wiring.Signature(ports.unit_ports(geometry, unit))) for unit in Unit},
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.cache = cache = InstructionCache(self._geometry)
        m.submodules.renamer = renamer = Renamer(self._geometry)
        wiring.connect(m, cache.fetch, wiring.flipped(self.fetch))
        m.d.comb += [cache.fetched_valid.eq(self.fetched_valid), cache.fetched.eq(self.fetched)]

        word = Signal(isa.INSTRUCTION_BITS, reset_less=True)
        scalar = ports.view(word, isa.SCALAR_FIELDS)
        read = Signal()
        write = Signal()
        result = Signal(isa.ADDRESS_BITS)
        values = self._registers(
            m, ports.view(cache.instruction, isa.SCALAR_FIELDS), read, scalar, write, result
        )
        a, b, third = (register(m, value, f"value_{number}") for number, value in enumerate(values))
        factors = (a[: isa.MULTIPLICAND_BITS], scalar.factor)
        if self._geometry.multicore:
            factors = self._choose_factors(m, scalar, *values[:2])
        product = _multiply(m, *factors)
        offset = Signal(isa.ADDRESS_BITS, reset_less=True)
        difference = Signal(signed(isa.ADDRESS_BITS + 1), reset_less=True)

        push = Signal()
        barrier = Signal()
        sync = Signal()
        meeting = Signal()
        queued, full = self._queues(m, word, renamer, push, barrier, (sync, meeting), values=(a, b, third))
        illegal = register(m, ~queued | renamer.lacking | (a == 0) | a[isa.ROW_COUNT_BITS :].any(), "illegal")
        m.d.comb += [
            cache.program.eq(self.program),
            cache.position.eq(Mux(cache.table, offset, self.position)),
            renamer.instruction.eq(word),
        ]

        def proceed() -> None:
            m.d.sync += [self.position.eq(self.position + 1), cache.table.eq(0)]
            m.next = "fetch"

        with m.FSM() as fsm:
            with m.State("idle"), m.If(self.start):
                m.d.comb += cache.flush.eq(1)
                m.d.sync += [self.position.eq(0), self.illegal.eq(0)]
                m.next = "fetch"
            with m.State("fetch"), m.If(~cache.refilling):
                m.d.comb += cache.request.eq(1)
                m.next = "read"
            with m.State("read"):
                m.d.comb += read.eq(1)
                m.d.sync += word.eq(cache.instruction)
                m.next = "fetch"
                with m.If(cache.hit):
                    m.next = "rename"
            with m.State("rename"):
                m.d.comb += renamer.rename.eq(1)
                m.next = "calculate"
            with m.State("calculate"):
                m.d.sync += [offset.eq(b + scalar.constant), difference.eq(a - b)]
                m.d.sync += cache.table.eq(ports.is_any_of(self._geometry, scalar, isa.LOOKUP))
                m.next = "execute"
            with m.State("execute"), m.Switch(scalar.opcode):
                with m.Case(isa.HALT.opcode):
                    m.next = "drain"
                with m.Case(isa.COMPUTE.opcode, *[isa.RANK.opcode] * self._geometry.multicore):
                    m.d.comb += [write.eq(1), result.eq(product + offset)]
                    proceed()
                with m.Case(isa.LIMIT.opcode):
                    wrapped = difference[:-1]
                    m.d.comb += [
                        write.eq(1),
                        result.eq(Mux(wrapped < scalar.constant, wrapped, scalar.constant)),
                    ]
                    proceed()
                with m.Case(isa.BRANCH.opcode):
                    proceed()
                    with m.If(difference[-1]):
                        m.d.sync += self.position.eq(scalar.constant)
                if self._geometry.sparse:
                    with m.Case(isa.COUNT.opcode), m.If(~self.waiting[list(Unit).index(Unit.VECTOR)]):
                        m.d.comb += [write.eq(1), result.eq(self.count)]
                        proceed()
                with m.Case(isa.BARRIER.opcode):
                    m.d.comb += barrier.eq(1)
                    proceed()
                if self._geometry.sar:
                    with m.Case(isa.LOOKUP.opcode), m.If(~cache.refilling):
                        m.d.comb += cache.request.eq(1)
                        m.next = "look_up"
                if self._geometry.multicore:
                    with m.Case(isa.SHARE.opcode):
                        m.d.comb += [write.eq(1), result.eq(product[isa.SHARE_BITS : isa.ADDRESS_BITS])]
                        proceed()
                    with m.Case(isa.SYNC.opcode), m.If(~meeting):
                        m.d.comb += sync.eq(1)
                        proceed()
                with m.Default():
                    with m.If(illegal):
                        m.d.sync += self.illegal.eq(1)
                        m.next = "drain"
                    with m.Elif(~full):
                        proceed()
            if self._geometry.sar:
                with m.State("look_up"):
                    m.d.comb += [write.eq(cache.hit), result.eq(cache.instruction)]
                    m.next = "execute"
                    with m.If(cache.hit):
                        proceed()
            with m.State("drain"), m.If(~self.waiting.any() & (self.illegal | ~meeting)):
                m.d.comb += self.finished.eq(1)
                m.next = "idle"

        m.d.comb += [self.busy.eq(~fsm.ongoing("idle")), push.eq(fsm.ongoing("execute") & ~illegal)]
        return m

    def _choose_factors(self, m: Module, scalar: Any, a: Any, b: Any) -> tuple[Any, Any]:
        """A cycle later."""
        multiplicand, whole = a[: isa.MULTIPLICAND_BITS], 1 << isa.SHARE_BITS
        fraction = Mux(b[-1], 0, Mux(b[isa.SHARE_BITS :].any(), whole, b[: isa.SHARE_BITS]))
        return (
            register(m, Mux(ports.is_any(scalar, isa.RANK), self.rank, multiplicand), "multiplicand"),
            register(m, Mux(ports.is_any(scalar, isa.SHARE), fraction, scalar.factor), "multiplier"),
        )

    def _registers(
        self, m: Module, reader: Any, read: Signal, writer: Any, write: Signal, result: Signal
    ) -> list[Any]:
        """The values of the three registers that `reader` names, from the cycle after `read`."""
        values, third = [], isa.SHARER_BITS if self._geometry.multicore else isa.HELD_ROW_BITS
        for name, bits in (("a", isa.ADDRESS_BITS), ("b", isa.ADDRESS_BITS), ("result", third)):
            m.submodules[f"registers_{name}"] = ram = Ram(bits, isa.REGISTERS)
            m.d.comb += [
                ram.read.enable.eq(read),
                ram.read.address.eq(reader[name]),
                ram.write.enable.eq(write),
                ram.write.address.eq(writer.result),
                ram.write.data.eq(result),
            ]
            values.append(wire(m, Mux(writer[name] == 0, 0, ram.read.data), f"read_{name}"))
        return values

    def _queues(
        self,
        m: Module,
        word: Signal,
        renamer: Renamer,
        push: Signal,
        barrier: Signal,
        syncing: tuple[Signal, Signal],
        values: tuple[Any, ...],
    ) -> tuple[Any, Any]:
        """Whether `word` belongs to a queue, and whether it has to wait. `push` offers it."""
        queues = {unit: Queue(self._geometry, unit) for unit in Unit}
        load = ports.view(word, isa.UNIT_FIELDS[Unit.LOAD])
        chosen = {
            unit: register(m, ports.is_any(load, *isa.instructions_of(self._geometry, unit)), f"is_{unit}")
            for unit in Unit
        }
        fence = chosen[Unit.LOAD] & load.fence
        fenced = self._fenced_stores(m, queues[Unit.STORE], word, barrier, queues[Unit.LOAD].push & fence)
        m.d.comb += queues[Unit.STORE].named.eq(Mux(fence, fenced, 0))
        transfers = Cat(queues[Unit.LOAD].pending, queues[Unit.STORE].pending)
        held = self._meet(m, transfers, *syncing) & (fence | chosen[Unit.STORE])
        for unit, queue in queues.items():
            m.submodules[f"{unit}_queue"] = queue
            port = getattr(self, unit.value)
            wiring.connect(m, queue.command, wiring.flipped(port.command))
            m.d.comb += [
                queue.done.eq(port.done),
                queue.push.eq(push & chosen[unit] & ~queue.full & ~held),
                *(
                    queue.pushed[name].eq(each)
                    for name, each in zip(isa.REGISTER_FIELDS[unit], values, strict=True)
                ),
                queue.pushed.part.eq(renamer.parts),
                queue.pushed.instruction.eq(word),
                queue.claim.eq(renamer.claim),
                queue.conflicts.eq(Cat(other.conflict for other in queues.values())),
                queue.endings.eq(Cat(other.ended for other in queues.values())),
            ]
        for unit, oldest in ((Unit.LOAD, self.load_position), (Unit.STORE, self.store_position)):
            m.submodules[f"{unit}_positions"] = ram = Ram(isa.POSITION_BITS, QUEUE_DEPTH)
            m.d.comb += [
                ram.write.enable.eq(queues[unit].push),
                ram.write.address.eq(queues[unit].tail),
                ram.write.data.eq(self.position),
                ram.read.enable.eq(1),
                ram.read.address.eq(queues[unit].oldest),
                oldest.eq(ram.read.data),
            ]
        m.d.comb += self.waiting.eq(Cat(queue.pending.any() for queue in queues.values()))
        m.d.sync += self.array_awaits.eq(queues[Unit.ARRAY].awaited)
        full = Cat(chosen[unit] & queue.full for unit, queue in queues.items())
        return Cat(chosen.values()).any(), full.any() | held

    def _meet(self, m: Module, transfers: Any, sync: Signal, meeting: Signal) -> Any:
        """Whether the team has yet to release the last `sync`."""
        if not self._geometry.multicore:
            return Const(0)
        unfinished = Signal(len(transfers))
        m.d.sync += unfinished.eq(Mux(sync, transfers, unfinished & transfers))
        m.d.sync += meeting.eq(sync | meeting & ~self.released)
        m.d.comb += self.arrived.eq(meeting & ~unfinished.any())
        return meeting

    def _fenced_stores(self, m: Module, stores: Queue, word: Signal, barrier: Signal, passed: Any) -> Signal:
        """The entries of the store queue that barriers have named, and no fenced load has `passed` yet."""
        constant, bits = ports.view(word, isa.SCALAR_FIELDS).constant, len(stores.tail)
        spared = wire(m, Cat(constant[:bits], constant[bits:].any()), "spared")
        ages = ((stores.tail - entry - 1)[:bits] for entry in range(QUEUE_DEPTH))
        fenced = Signal(QUEUE_DEPTH)
        m.d.sync += fenced.eq(Mux(passed, 0, fenced & stores.pending))
        with m.If(barrier):
            m.d.sync += fenced.eq((fenced | Cat(age >= spared for age in ages)) & stores.pending)
        return fenced
