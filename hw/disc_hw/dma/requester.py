# amaranth: UnusedElaboratable=no
"""Rows as AXI bursts."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from disc.config import Config
from disc.isa.instructions import ADDRESS_BITS, PAGE_BYTES, SHARER_BITS
from disc.isa.registers import Fault
from disc_hw import axi, ports
from disc_hw.dma.rows import ROW_BYTES_BITS
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import wire

BURST = data.StructLayout({"length": range(axi.MAX_BURST_BEATS), "last": 1})
"""`length` is the beats less one, as in AXI. `last` ends a command."""

GUARD = wiring.Signature(
    {"window": Out(ports.WINDOW), "halt": Out(1), "fault": In(range(len(Fault))), "quiet": In(1)}
)
"""One direction of the DMA, as its core sees it. After a `fault`, the command that caused it never ends.

`halt` stops new bursts. `quiet` says that none is open, and that nothing more can come of those before.
"""


def fault_of(failed: Any, requester: Any) -> Any:
    """A burst that `failed` was requested before any that lies outside."""
    return Mux(failed, Fault.BUS_ERROR, Mux(requester.outside, Fault.OUTSIDE_WINDOW, Fault.NONE))


class Requester(wiring.Component):
    """Requests the whole beats that cover each row, and tells `bursts` of each request as it makes it.

    A burst ends at every multiple of 4 KiB or of 256 beats. At most `config.bursts` are requested
    and not yet `retired`. Rows' addresses count from the `window`'s base; those of the scratchpad give
    `shared` requests. At a burst that lies `outside` both, it stops until it is reset. It also stops
    while `halt` is high. It is `quiet` once every burst has been retired.

    Latency: 2 cycles to the address channel. Throughput: a burst each cycle. Back-pressure: the
    request holds until taken; `bursts.ready` must not wait for `bursts.valid`.
    """

    i: stream.Interface
    bursts: stream.Interface
    retired: Signal
    request: stream.Interface
    window: Any
    halt: Signal
    outside: Signal
    quiet: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        both = {"address": ADDRESS_BITS, "sharers": SHARER_BITS}
        row = data.StructLayout({**both, "bytes": ROW_BYTES_BITS, "last": 1})
        request = data.StructLayout({**both, "length": BURST["length"].shape, "shared": 1})
        super().__init__(
            {
                "i": In(stream.Signature(row)),
                "bursts": Out(stream.Signature(BURST)),
                "retired": In(1),
                "request": Out(stream.Signature(request)),
                "window": In(ports.WINDOW),
                "halt": In(1),
                "outside": Out(1),
                "quiet": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus_bytes = self._config.bus_bytes
        offset_bits = exact_log2(bus_bytes)
        burst_bits = exact_log2(min(axi.MAX_BURST_BEATS, PAGE_BYTES // bus_bytes))
        row: Any = self.i.payload
        burst: Any = self.bursts.payload
        request: Any = self.request.payload

        # Counts of beats are one short, as AXI's are.
        busy = Signal()
        last = Signal(reset_less=True)
        sharers = Signal(SHARER_BITS if self._config.axes else 0, reset_less=True)
        beat = Signal(ADDRESS_BITS - offset_bits, reset_less=True)
        remaining = Signal(ROW_BYTES_BITS + 1 - offset_bits, reset_less=True)
        in_flight = Signal(range(self._config.bursts + 1))
        room = ~beat[:burst_bits]
        ends_row = Signal()
        issue = Signal()
        free = (self.request.ready | ~self.request.valid) & (in_flight != self._config.bursts)
        page_beats = ports.PAGE_BITS - offset_bits
        shared, inside, page = self._locate(m, beat[page_beats:])
        m.d.sync += [self.outside.eq(busy & ~inside), self.quiet.eq((in_flight == 0) & ~issue)]
        m.d.comb += [
            ends_row.eq(remaining <= room),
            burst.length.eq(Mux(ends_row, remaining, room)),
            burst.last.eq(ends_row & last),
            self.bursts.valid.eq(busy & free & inside & ~self.halt),
            issue.eq(self.bursts.valid & self.bursts.ready),
            self.i.ready.eq(~busy | issue & ends_row),
        ]
        m.d.sync += in_flight.eq(in_flight + issue - self.retired)
        with m.If(self.request.ready):
            m.d.sync += self.request.valid.eq(0)
        with m.If(issue):
            m.d.sync += [
                self.request.valid.eq(1),
                request.address.eq(Cat(Const(0, offset_bits), beat[:page_beats], page)),
                request.shared.eq(shared),
                request.sharers.eq(sharers),
                request.length.eq(burst.length),
                beat.eq(Cat(Const(0, burst_bits), beat[burst_bits:] + 1)),
                remaining.eq(remaining - room - 1),
            ]
        with m.If(self.i.ready):
            m.d.sync += [
                busy.eq(self.i.valid),
                last.eq(row.last),
                sharers.eq(row.sharers),
                beat.eq(row.address[offset_bits:]),
                remaining.eq((row.address[:offset_bits] + row.bytes - 1) >> offset_bits),
            ]
        return m

    def _locate(self, m: Module, page: Any) -> tuple[Any, Any, Any]:
        """Whether a page is the scratchpad's, whether the job may touch it, and where it lies."""
        window, half = self.window, self._config.scratchpad_bytes // PAGE_BYTES // 2
        if not half:
            return Const(0), wire(m, page < window.pages, "inside"), page + window.base
        shared, own = page[-1], page[:-1]
        inside = wire(m, own < Mux(shared, Mux(window.paired, half, 2 * half), window.pages), "inside")
        return shared, inside, own + Mux(shared, Mux(window.second, half, 0), window.base)


def place_requester(m: Module, config: Config, row: Any, bus: Any, channel: str, guard: Any) -> Any:
    """A `Requester` that takes the payload of `i` from a `row_layout`, and drives "ar" or "aw" of `bus`.

    The ID of a request for the scratchpad is 1. The caller drives `guard.fault` and `guard.quiet`.
    """
    requester: Any = Copy("disc_dma_requester", Requester(config))
    m.submodules.requester = requester
    taken, request = requester.i.payload, requester.request
    fields = {
        "valid": request.valid,
        "addr": request.payload.address,
        "len": request.payload.length,
        "size": exact_log2(config.bus_bytes),
        "burst": axi.INCREMENTING,
        "id": request.payload.shared,
        "lock": 0,
    }
    m.d.comb += [getattr(bus, channel + name).eq(value) for name, value in fields.items()]
    m.d.comb += [requester.window.eq(guard.window), requester.halt.eq(guard.halt)]
    m.d.comb += request.ready.eq(getattr(bus, f"{channel}ready"))
    m.d.comb += [taken[name].eq(row[name]) for name in ("address", "bytes", "last", "sharers")]
    return requester
