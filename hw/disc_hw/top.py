# amaranth: UnusedElaboratable=no
"""The whole accelerator."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from disc.config import RESTING, Config
from disc.isa.instructions import RANK_BITS
from disc.isa.registers import ACTIVITY
from disc_hw.axi import axi4_lite_signature, axi4_signature, channels, master_names
from disc_hw.control import Registers, Supervisor
from disc_hw.control.counters import counted
from disc_hw.core import Core
from disc_hw.fabric import Arbiter, Multicast, Router, Scratchpad
from disc_hw.parts.library import Copy
from disc_hw.parts.pipeline import wire
from disc_hw.parts.trees import tree


def top_signature(config: Config) -> wiring.Signature:
    master = axi4_signature(config.bus_bits, config.address_bits, config.id_bits)
    return wiring.Signature(
        {
            **dict.fromkeys(master_names(config.port_count), Out(master)),
            "s_axil": In(axi4_lite_signature()),
            "irq": Out(1),
            "activity": Out(sum(ACTIVITY.values())),
        }
    )


def _bring_out(m: Module, bus: Any, port: Any, fixed: dict[str, int]) -> None:
    """Addresses and IDs take the port's widths. AXI forbids a `valid` from the moment of a reset."""
    for name, member in port.signature.members.items():
        inner, outer = getattr(bus, name), getattr(port, name)
        if member.flow == In:
            m.d.comb += inner.eq(outer)
        else:
            m.d.comb += outer.eq(inner & ~ResetSignal() if name.endswith("valid") else fixed.get(name, inner))


class Top(wiring.Component):
    """One clock, a synchronous reset, AXI4 masters, an AXI4-Lite slave and a level interrupt.

    Core c uses master c % ports. `activity` shows what the first core's units do, for timelines and
    logic analysers, and may be left open.

    Latency and throughput are the program's. Back-pressure: any AXI channel may stall at any time.
    """

    SYNC_LATENCY = 2
    """From the last core's arrival to the first transfer that the team may queue."""

    s_axil: Any
    irq: Signal
    activity: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(top_signature(config))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.registers = registers = Registers(config)
        m.submodules.supervisor = supervisor = Supervisor(config.cores)
        _bring_out(m, registers.bus, self.s_axil, {})
        for source, target, names in (
            (registers, supervisor, ("start", "deadline", "patience")),
            (supervisor, registers, ("busy", "finished", "outcome")),
        ):
            m.d.comb += [getattr(target, name).eq(getattr(source, name)) for name in names]

        definition, jobs = Core(config), registers.jobs
        paired, cores, teams = jobs[0].window.paired if config.can_pair else Const(0), [], []
        for index in range(config.cores):
            if_paired, rank = config.team_and_rank(index) if config.can_pair else (0, index)
            teams.append(team := (Const(0), paired, paired * RESTING)[if_paired])
            rests = if_paired == RESTING
            core: Any = Copy(
                "disc_core", definition, supervisor.reset | paired if rests else supervisor.reset
            )
            cores.append(core)
            m.submodules[f"core_{index}"] = core
            m.d.comb += [
                core.program.eq(Mux(team, jobs[-1].program, jobs[0].program)),
                core.window.eq(Mux(team, jobs[-1].window, jobs[0].window)),
                core.rank.eq(Mux(paired, rank, index)),
                core.halt.eq(supervisor.halt),
                supervisor.reports[index].eq(core.report),
            ]
            if rests:
                m.d.comb += supervisor.reports[index].ended.eq(core.report.ended | paired)
        m.d.comb += [self.irq.eq(registers.irq & ~ResetSignal()), self.activity.eq(cores[0].activity)]

        external = self._share_scratchpad(m, cores)
        buses = self._share_reads(m, cores, external, paired, supervisor.halt) if config.axes else external
        self._share_ports(m, buses)
        for team, events in enumerate(registers.events):
            members = [own == team for own in teams]
            self._count(m, events, list(zip(cores, external, buses, strict=True)), members)
            if config.cores > 1:
                self._release(m, cores, members)
        return m

    def _share_scratchpad(self, m: Module, cores: list[Any]) -> list[Any]:
        """What is left of each core's bus."""
        if not self._config.scratchpad_bytes:
            return [core.axi for core in cores]
        m.submodules.scratchpad = scratchpad = Scratchpad(self._config)
        definition = Router(self._config)
        routers: list[Any] = [Copy("disc_router", definition) for _ in cores]
        for index, (core, router) in enumerate(zip(cores, routers, strict=True)):
            m.submodules[f"router_{index}"] = router
            wiring.connect(m, core.axi, router.core)
            wiring.connect(m, router.scratchpad, scratchpad.cores[index])
        return [router.memory for router in routers]

    def _share_reads(
        self, m: Module, cores: list[Any], buses: list[Any], paired: Any, halt: Any
    ) -> list[Any]:
        """Each core's bus, without the reads that another core makes for it."""
        config, bus = self._config, axi4_signature(self._config.bus_bits)
        reads = channels(bus, "ar", "r").members

        def join(master: Any, slave: Any, members: Any) -> None:
            for name in members:
                near, far = getattr(master, name), getattr(slave, name)
                m.d.comb += far.eq(near) if members[name].flow == Out else near.eq(far)

        def axes_of(index: int) -> Any:
            """Those on which the core has a partner in its request."""
            sharers = cores[index].sharers
            chosen = Mux(paired, sharers[:RANK_BITS] << 1, sharers[:RANK_BITS])
            last = wire(m, Mux(paired, Cat(1, sharers[RANK_BITS:]), sharers[RANK_BITS:]), f"last_{index}")
            return Cat(chosen[axis] & (last >= index | 1 << axis) for axis in range(config.axes))

        ends, definition = list(buses), Multicast(config)
        left = [axes_of(index) for index in range(config.cores)]
        for axis in range(config.axes):
            for first in (each for each in range(config.cores) if not each >> axis & 1):
                if (pair := (first, first + (1 << axis)))[1] >= config.cores:
                    left[first] = left[first][1:]
                    continue
                unit: Any = Copy("disc_multicast", definition)
                m.submodules[f"multicast_{axis}_{first}"] = unit
                m.d.comb += unit.halt.eq(halt)
                for index, inlet, outlet in zip(pair, unit.cores, unit.ports, strict=True):
                    join(ends[index], inlet, reads)
                    m.d.comb += inlet.axes.eq(left[index])
                    ends[index], left[index] = outlet, outlet.axes
        merged = [bus.create(path=(f"merged_{index}",)) for index in range(config.cores)]
        for own, end, whole in zip(buses, ends, merged, strict=True):
            join(end, whole, reads)
            join(own, whole, channels(bus, "aw", "w", "b").members)
        return merged

    def _share_ports(self, m: Module, buses: list[Any]) -> None:
        config = self._config
        names, chosen = master_names(config.port_count), {"cache": config.axi_cache, "prot": config.axi_prot}
        fixed = {channel + name: value for channel in ("ar", "aw") for name, value in chosen.items()}
        for index, name in enumerate(names):
            bus, *others = sharing = buses[index :: len(names)]
            if others:
                arbiter: Any = Copy(f"disc_arbiter_of_{len(sharing)}", Arbiter(config, len(sharing)))
                m.submodules[f"arbiter_{index}"], bus = arbiter, arbiter.port
                for each, inlet in zip(sharing, arbiter.cores, strict=True):
                    wiring.connect(m, each, inlet)
            _bring_out(m, bus, getattr(self, name), fixed)

    def _release(self, m: Module, cores: list[Any], members: list[Any]) -> None:
        """A team's barrier."""
        released = Signal()
        arrived = Cat(core.arrived | ~member for core, member in zip(cores, members, strict=True))
        m.d.sync += released.eq(arrived.all() & ~released)
        for core, member in zip(cores, members, strict=True):
            with m.If(member):
                m.d.comb += core.released.eq(released)

    def _count(self, m: Module, events: Any, paths: list[tuple[Any, Any, Any]], members: list[Any]) -> None:
        """`paths` has each core, and its bus after the router and at its port."""

        def moved(bus: Any, channel: str) -> Any:
            return Mux(
                getattr(bus, f"{channel}valid") & getattr(bus, f"{channel}ready"), self._config.bus_bytes, 0
            )

        def of_core(name: str, core: Any, routed: Any, bus: Any) -> Any:
            match name:
                case "core_cycles":
                    return 1
                case "read_bytes" | "written_bytes":
                    return moved(bus, name[0])
                case "scratchpad_bytes":
                    return tree([moved(core.axi, each) ^ moved(routed, each) for each in "rw"])
            return getattr(core.events, name)

        m.d.comb += events.cycles.eq(1)
        for name in counted(self._config)[1:]:
            terms = [
                Mux(member, of_core(name, *each), 0) for member, each in zip(members, paths, strict=True)
            ]
            m.d.comb += getattr(events, name).eq(tree(terms))
