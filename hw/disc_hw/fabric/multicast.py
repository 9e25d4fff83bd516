"""One read for several cores."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.config import Config
from disc.isa.instructions import RANK_BITS
from disc_hw.axi import axi4_signature, channels, payload_names
from disc_hw.parts.fifo import Fifo
from disc_hw.parts.pipeline import wire
from disc_hw.parts.skid import cut


def _payload(bus: Any, channel: str) -> Any:
    return Cat(getattr(bus, name) for name in payload_names(channel))


class Multicast(wiring.Component):
    """Two cores on one axis. With a request come its `axes`, of which the lowest bit is this one's.

    If that is set, the request waits until both cores make it. The first core's is then passed on, and
    both get its beats. Other requests pass on their own, as do all while `halt` is high. Each core gets its
    beats in the order of its requests.

    Latency: 1 cycle for a request, and 1 for a beat. Throughput: a request and a beat each cycle, for each
    core. Back-pressure: a shared beat waits until both cores have taken their earlier ones, so the memory
    must not hold up one port's beats for another's.
    """

    LATENCY = 2

    cores: Any
    ports: Any
    halt: Signal

    def __init__(self, config: Config) -> None:
        self._bursts, reads = config.bursts, channels(axi4_signature(config.bus_bits), "ar", "r")
        bus = wiring.Signature({**reads.members, "axes": Out(RANK_BITS)})
        super().__init__({"cores": In(bus).array(2), "ports": Out(bus).array(2), "halt": In(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._answer(m, self._request(m))
        return m

    def _request(self, m: Module) -> list[Any]:
        """Returns a queue for each core: whether each of its bursts is shared."""
        merged, orders = Signal(), []
        waiting = [wire(m, core.arvalid & core.axes[0] & ~self.halt, "waiting") for core in self.cores]
        first, second = (Cat(core.araddr, core.arlen) for core in self.cores)
        agreed = wire(m, Cat(waiting, first == second).all(), "agreed")
        for index, (core, port, waits) in enumerate(zip(self.cores, self.ports, waiting, strict=True)):
            offered = Mux(waits, 0 if index else agreed, core.arvalid)
            request = Cat(_payload(core, "ar"), core.axes[1:])
            ready, valid, held = cut(m, offered, request, port.arready, f"request_{index}")
            if not index:
                m.d.comb += merged.eq(agreed & ready)
            # The core's limit on bursts keeps this from filling.
            m.submodules[f"order_{index}"] = order = Fifo(1, self._bursts)
            m.d.comb += [
                core.arready.eq(Mux(waits, merged, ready)),
                port.arvalid.eq(valid),
                Cat(_payload(port, "ar"), port.axes).eq(held),
                order.i.valid.eq(core.arvalid & core.arready),
                order.i.payload.eq(waits),
            ]
            orders.append(order.o)
        return orders

    def _answer(self, m: Module, orders: list[Any]) -> None:
        first, spread, expecting = self.ports[0], Signal(), []
        for index, (core, port, order) in enumerate(zip(self.cores, self.ports, orders, strict=True)):
            shared = order.payload
            offered = wire(m, order.valid & Mux(shared, spread, port.rvalid), "offered")
            beat = Mux(shared, _payload(first, "r"), _payload(port, "r"))
            ready, valid, held = cut(m, offered, beat, core.rready, f"beat_{index}")
            m.d.comb += [
                core.rvalid.eq(valid),
                _payload(core, "r").eq(held),
                port.rready.eq(order.valid & Mux(shared, 0 if index else spread, ready)),
                order.ready.eq(offered & ready & Mux(shared, first.rlast, port.rlast)),
            ]
            expecting.append(order.valid & shared & ready)
        m.d.comb += spread.eq(first.rvalid & Cat(expecting).all())
