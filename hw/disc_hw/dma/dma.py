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
from disc_hw.dma.loader import FETCH, TARGETS, Loader
from disc_hw.dma.storer import Storer

_OUTER_BUFFERS = [buffer for buffer in Buffer if buffer in TARGETS.values() and buffer is not Buffer.INDICES]
_PIPELINE_ROWS = 32  # more than the stages of both directions hold


class Dma(wiring.Component):
    """Row r of a command is `row_bytes` bytes at base + address + stride × (r, or INDICES[r] if indexed).

    Rows may have any alignment. Each is cut into words, and its last word is filled with zeros by a
    load and cut short by a store. A fetch gives FETCH_INSTRUCTIONS instructions. A command starts at
    once: hazards are the sequencer's business. `error` pulses for each SLVERR or DECERR, and the
    transfer still completes. `idle` is high when nothing that was offered earlier is unfinished.

    Latency: the memory's and 10 cycles, from a command of one word to `done`. It is paid once for a
    run of commands, with up to `config.bursts` bursts in flight each way. Throughput: each way, a row
    takes as many cycles as it has beats or words, whichever is more. Back-pressure: any AXI channel
    may stall; the buffers and `fetched` may not.
    """

    axi: Any
    base: Signal
    load: Any
    store: Any
    fetch: stream.Interface
    fetched_valid: Signal
    fetched: Signal
    banks: Any
    out: Any
    error: Signal
    idle: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        geometry = config.geometry
        super().__init__(
            {
                "axi": Out(axi4_signature(config.bus_bits)),
                "base": In(isa.ADDRESS_BITS),
                "load": Out(wiring.Signature(ports.unit_ports(geometry, Unit.LOAD))),
                "store": Out(wiring.Signature(ports.unit_ports(geometry, Unit.STORE))),
                "fetch": In(stream.Signature(FETCH)),
                "fetched_valid": Out(1),
                "fetched": Out(isa.INSTRUCTION_BITS),
                **{buffer.value: Out(ports.buffer_write(geometry, buffer)) for buffer in _OUTER_BUFFERS},
                "out": Out(ports.buffer_read(geometry, Buffer.OUT)),
                "error": Out(1),
                "idle": Out(1, init=1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.loader = loader = Loader(self._config)
        m.submodules.storer = storer = Storer(self._config)
        for outer, inner in ((self.load, loader), (self.store, storer)):
            wiring.connect(m, wiring.flipped(outer.command), inner.command)
            m.d.comb += [outer.done.eq(inner.done), inner.base.eq(self.base)]
            for name, member in inner.bus.signature.members.items():
                mine, theirs = getattr(self.axi, name), getattr(inner.bus, name)
                m.d.comb += mine.eq(theirs) if member.flow == Out else theirs.eq(mine)
        for buffer in _OUTER_BUFFERS:
            wiring.connect(m, getattr(loader, buffer), wiring.flipped(getattr(self, buffer)))
        wiring.connect(m, loader.indices, storer.indices)
        wiring.connect(m, storer.out, wiring.flipped(self.out))
        wiring.connect(m, wiring.flipped(self.fetch), loader.fetch)
        m.d.comb += [
            self.fetched_valid.eq(loader.fetched_valid),
            self.fetched.eq(loader.fetched),
            self.error.eq(loader.error | storer.error),
        ]

        requests = (self.load.command, self.store.command, self.fetch)
        unfinished = Signal(range(2 * self._config.bursts + _PIPELINE_ROWS))
        taken = sum(request.valid & request.ready for request in requests)
        m.d.sync += [
            unfinished.eq(unfinished + taken - (loader.done + storer.done + loader.fetch_done)),
            self.idle.eq((unfinished == 0) & (sum(request.valid for request in requests) == 0)),
        ]
        return m
