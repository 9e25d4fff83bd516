"""Builds the shared library."""

import re
from collections.abc import Mapping
from pathlib import Path

from amaranth import Shape
from amaranth.lib.wiring import In

from disc.config import Config
from disc_hw.axi import master_names
from disc_hw.export import TOP
from disc_sim import verilator
from disc_sim.fast import probes
from disc_sim.harness import top_ports

_WRAPPER = "disc_harness"
_SOURCES = ("harness.cpp", "axi_memory.h", "profiler.h", "stalls.h", "signed.h")
_SHARED = ("disc_lane", "disc_result_column", "disc_vector_element", "disc_vector_quantiser")

VERILATOR_FLAGS = (
    *("-O3", "--x-assign", "fast", "--x-initial", "unique", "--no-assert", "-fno-dfg", "-fno-table"),
    *("--gate-stmts", "5000"),  # or large logic is worked out even while its register is not enabled
    *("--compiler-include", "signed.h"),
)
_TRACE_FLAGS = ("--trace", "--trace-max-width", "65536")
_OPTIMISATION = ("-O2", "-fvisibility=hidden")


def build_library(design: Mapping[str, str], config: Config, *, traced: bool, covered: bool = False) -> Path:
    sources = {name: (Path(__file__).parent / name).read_text() for name in _SOURCES}
    pins = ", ".join(f"DISC_PINS({name})" for name in master_names(config.port_count))
    sources["ports.h"] = f"#define DISC_PORTS {pins}\n"
    sources["probes.h"] = probes.header(config)
    recipe = verilator.Recipe(
        _WRAPPER,
        {
            **design,
            f"{_WRAPPER}.v": _wrapper(config, "disc_core.v" in design),
            "copies.vlt": share_copies(design),
            **sources,
        },
        product="harness.so",
        verilator_flags=VERILATOR_FLAGS + _TRACE_FLAGS * traced + ("--coverage-line",) * covered,
        optimisation=_OPTIMISATION,
        link_flags=("-shared",),
    )
    return verilator.build(recipe)


def share_copies(design: Mapping[str, str]) -> str:
    """Directives that give each module in _SHARED one C++ function for all of its instances.

    Unrolled, the lanes are far larger than a processor's instruction cache. Verilator merges only
    functions that are equal, so it must not specialise them: public ports, `-fno-dfg` and `-fno-table`
    see to that.
    """
    lines = ["`verilator_config"]
    several = ("disc_core", "disc_router", "disc_scratchpad_bank") if "core_1" in design[f"{TOP}.v"] else ()
    for name in (*_SHARED, *several):
        ports = re.findall(r"^ *(?:input|output) .*?(\w+);$", design.get(f"{name}.v", ""), re.M)
        lines += [f'no_inline -module "{name}"'] * bool(ports)
        lines += [f'public_flat_rd -module "{name}" -var "{port}"' for port in ports if port != "clk"]
    return "\n".join([*lines, ""])


def _wrapper(config: Config, has_cores: bool) -> str:
    """The design behind a register on each input.

    Verilator runs all logic that depends on an input at every call of `eval`, as well as after the
    clock's edge, and nearly everything depends on `rst`. Behind registers it runs once a cycle.
    """
    port, probing = probes.verilog(config)
    body = probing if has_cores else []
    ports, connections = ["input clk", port], [".clk(clk)"]
    for name, member in top_ports(config).items():
        bits = f"[{Shape.cast(member.shape).width - 1}:0]"
        ports.append(f"{'input' if member.flow == In else 'output'} {bits} {name}")
        if member.flow == In:
            body.append(f"reg {bits} held_{name} = 0; always @(posedge clk) held_{name} <= {name};")
        connections.append(f".{name}({'held_' * (member.flow == In)}{name})")
    lines = [f"module {_WRAPPER}({', '.join(ports)});", *body, f"{TOP} {TOP}({', '.join(connections)});"]
    return "\n".join([*lines, "endmodule\n"])
