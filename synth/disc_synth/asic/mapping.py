"""The design as a netlist of a library's cells."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from disc_hw.export import TOP
from disc_synth.asic.liberty import Liberty
from disc_synth.tools import Tool, run_yosys
from disc_synth.units import UNITS

CELLS, RAM_PINS, NETLIST = "cells.lib", "ram_pins.lib", "netlist.vg"
_HERE = Path(__file__).parent

_REPEATED = "disc_sum_of_lanes"
"""Mapped once to save time, but counted with the unit around it."""

_GOAL_PS = 900
"""For the logic between registers. Faster logic is made smaller, and slower logic as fast as it gets."""

# `dch` keeps the adders' trees, which `dc2` would turn into ripples. Without buffers, a net with many
# loads would set the delay.
_ABC_SCRIPT = "".join(
    f"{step}\n"
    for step in (
        *("strash", "dch", f"map -D {_GOAL_PS}", "topo"),
        *("buffer -p -N 12", f"upsize -D {_GOAL_PS}", f"dnsize -D {_GOAL_PS}"),
    )
)


def map_design(yosys: Tool, design: Mapping[str, str], liberty: Liberty, folder: Path) -> dict[str, float]:
    """Writes NETLIST and the libraries. Returns each unit's own area in µm², for one instance."""
    units = [name for name in UNITS if f"{name}.v" in design]
    buffer, source, output = liberty.buffer
    sources = {
        **{name: text for name, text in design.items() if not name.startswith("disc_ram")},
        "ram_pins.v": (_HERE / "ram_pins.v").read_text(),
        RAM_PINS: (_HERE / RAM_PINS).read_text(),
        CELLS: liberty.text,
        "map.abc": _ABC_SCRIPT,
        "map.constr": f"set_driving_cell {buffer}\nset_load 0\n",  # or ABC leaves registers unbuffered
    }
    commands = [
        f"read_liberty -lib {RAM_PINS}",
        f"read_liberty -lib -ignore_miss_func {CELLS}",
        f"hierarchy -top {TOP}",
        f"setattr -mod -set keep_hierarchy 1 {' '.join(units)}",
        f"setattr -mod -set keep_hierarchy 1 {_REPEATED}",
        f"synth -flatten -noabc -noshare -top {TOP}",
        "rename -wire t:$_*DFF*",
        f"dfflibmap -liberty {CELLS}",
        f"abc -liberty {CELLS} -constr map.constr -script map.abc",
        f"setattr -mod -unset keep_hierarchy {_REPEATED}",
        "flatten",
        "setundef -zero",
        "splitnets",
        "opt_clean -purge",
        # Or a broadcast would meet a dozen loads in every lane.
        f"iopadmap -bits -inpad {buffer} {output}:{source} {' '.join(units)} %% */w:clk %d {TOP}/w:rst %d",
        "tee -o cells.json stat -json",
        f"write_verilog -noattr -noexpr -simple-lhs {NETLIST}",
    ]
    run_yosys(yosys, folder, sources, commands)
    netlist = folder / NETLIST
    netlist.write_text(re.sub(r"\bsigned ", "", netlist.read_text()))  # which OpenSTA cannot parse

    areas, modules = liberty.areas, json.loads((folder / "cells.json").read_text())["modules"]
    return {
        name: sum(
            areas.get(cell, 0) * count for cell, count in modules[f"\\{name}"]["num_cells_by_type"].items()
        )
        for name in units
    }
