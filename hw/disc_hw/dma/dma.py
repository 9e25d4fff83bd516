"""The loader and the storer on one AXI4 master."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa import instructions as isa
from disc.isa.buffers import Buffer
from disc.isa.instructions import Unit
from disc_hw import ports
from disc_hw.axi import axi4_signature
from disc_hw.dma.loader import FETCH, Loader, targets
from disc_hw.dma.requester import GUARD
from disc_hw.dma.rows import MOVED
from disc_hw.dma.storer import Storer

_PIPELINE_ROWS = 32  # more than the stages of a direction hold


class Dma(wiring.Component):
    """Row r of a command is `row_bytes` bytes at address + stride × (r, or its index if indexed).

    Rows may have any alignment. Each is cut into words, and its last word is filled with zeros by a
    load and cut short by a store. A fetch gives FETCH_INSTRUCTIONS instructions. A command starts at
    once: hazards are the sequencer's business. `reads` and `writes` confine and stop each direction,
    and report SLVERR and DECERR. `loading` and `storing` are high while an offered command is unfinished.

    Latency: the memory's and 10 cycles, from a command of one word to `done`. It is paid once for a
    run of commands, with up to `config.bursts` bursts in flight each way. Throughput: each way, a row
    takes as many cycles as it has beats or words, whichever is more. Back-pressure: any AXI channel
    may stall; the buffers and `fetched` may not.
    """

    axi: Any
    reads: Any
    writes: Any
    fetching: Signal
    sharers: Signal
    follows: Signal
    load: Any
    store: Any
    fetch: stream.Interface
    fetched_valid: Signal
    fetched: Signal
    banks: Any
    sums: Any
    out: Any
    stored_sums: Any
    loaded: Any
    stored: Any
    loading: Signal
    storing: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        geometry = config.geometry
        self._outer = [
            each for each in dict.fromkeys(targets(geometry).values()) if each is not Buffer.INDICES
        ]
        super().__init__(
            {
                "axi": Out(axi4_signature(config.bus_bits)),
                **dict.fromkeys(("reads", "writes"), In(GUARD)),
                "fetching": Out(1),
                "sharers": Out(isa.SHARER_BITS),  # of the read that is being requested
                "follows": In(isa.RANK_BITS),  # the axes along which another core makes shared reads
                "load": Out(wiring.Signature(ports.unit_ports(geometry, Unit.LOAD))),
                "store": Out(wiring.Signature(ports.unit_ports(geometry, Unit.STORE))),
                "fetch": In(stream.Signature(FETCH)),
                "fetched_valid": Out(1),
                "fetched": Out(isa.INSTRUCTION_BITS),
                **{buffer.value: Out(ports.buffer_write(geometry, buffer)) for buffer in self._outer},
                "out": Out(ports.buffer_read(geometry, Buffer.OUT)),
                **({"stored_sums": Out(ports.sums_read(geometry))} if geometry.slicing else {}),
                "loaded": Out(MOVED),
                "stored": Out(MOVED),
                "loading": Out(1),
                "storing": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.loader = loader = Loader(self._config)
        m.submodules.storer = storer = Storer(self._config)
        for outer, guard, inner in ((self.load, self.reads, loader), (self.store, self.writes, storer)):
            wiring.connect(m, wiring.flipped(outer.command), inner.command)
            wiring.connect(m, wiring.flipped(guard), inner.guard)
            m.d.comb += outer.done.eq(inner.done)
            for name, member in inner.bus.signature.members.items():
                mine, theirs = getattr(self.axi, name), getattr(inner.bus, name)
                m.d.comb += mine.eq(theirs) if member.flow == Out else theirs.eq(mine)
        for buffer in self._outer:
            wiring.connect(m, getattr(loader, buffer), wiring.flipped(getattr(self, buffer)))
        wiring.connect(m, loader.indices, storer.indices)
        wiring.connect(m, storer.out, wiring.flipped(self.out))
        if self._config.slicing:
            wiring.connect(m, storer.sums, wiring.flipped(self.stored_sums))
        wiring.connect(m, wiring.flipped(self.fetch), loader.fetch)
        m.d.comb += [
            self.fetched_valid.eq(loader.fetched_valid),
            self.fetched.eq(loader.fetched),
            self.loaded.eq(loader.moved),
            self.stored.eq(storer.moved),
            self.fetching.eq(loader.fetching),
            self.sharers.eq(loader.sharers),
            loader.follows.eq(self.follows),
        ]

        for name, unit, busy in (("loads", self.load, self.loading), ("stores", self.store, self.storing)):
            taken = Signal(range(self._config.bursts + _PIPELINE_ROWS), name=f"unfinished_{name}")
            m.d.sync += [
                taken.eq(taken + (unit.command.valid & unit.command.ready) - unit.done),
                busy.eq(taken.any() | unit.command.valid),
            ]
        return m
