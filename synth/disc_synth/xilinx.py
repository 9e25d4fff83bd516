"""Resource counts for Xilinx parts, from Yosys alone."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from disc.config import Config
from disc_hw.export import TOP, verilog_files
from disc_synth.tools import find_tool, run_yosys
from disc_synth.units import UNITS

_OPTIONS = {"xcup": "-family xcup -uram", "xc7": "-family xc7"}
_BLOCK_RAM_WORDS = 1024
_CELLS = {
    "flip_flops": r"FD[CPRS]E",
    "block_rams_36k": r"RAMB36E\d",
    "block_rams_18k": r"RAMB18E\d",
    "ultra_rams": r"URAM288",
    "dsps": r"DSP48E\d",
    "logic_luts": r"LUT\d",
    "inverters": r"INV",
    "lut_rams": r"RAM\d+\w+",
    "shift_registers": r"SRLC?\d+E",
    "carry_chains": r"CARRY\d",
}
_LUTS_IN_RAM = {
    **dict.fromkeys(("RAM32X1S", "RAM64X1S"), 1),
    **dict.fromkeys(("RAM32X1D", "RAM64X1D", "RAM128X1S"), 2),
    **dict.fromkeys(("RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"), 4),
    **dict.fromkeys(("RAM32M16", "RAM64M8", "RAM32X16DR8", "RAM64X8SW", "RAM256X1D", "RAM512X1S"), 8),
}


def commands(family: str, top: str) -> list[str]:
    def run(part: str, steps: str) -> str:
        return f"synth_xilinx {_OPTIONS[part]} -noiopad -top {top} -run {steps}"

    deep = f"t:$mem_v2 r:SIZE>={_BLOCK_RAM_WORDS} %i r:WR_PORTS>0 %i"
    return [
        run(family, ":map_dsp"),
        # Yosys packs a DSP's own adder and registers only for the DSP48E1, of which a DSP48E2 has all.
        run("xc7", "map_dsp:coarse"),
        run(family, "coarse:map_memory"),
        # By itself it would take an UltraRAM only in place of four block RAMs, which are the scarcer.
        *[f'setattr -set ram_style "ultra" {deep}'] * (family == "xcup"),
        run(family, "map_memory:"),
        "tee -o cells.json stat -json",
    ]


def count_resources(config: Config, folder: Path, family: str = "xcup") -> dict[str, Any]:
    """The hierarchy is kept, so that a lane is mapped once whatever their number."""
    run_yosys(find_tool("yosys"), folder, verilog_files(config), commands(family, TOP))
    modules = json.loads((folder / "cells.json").read_text())["modules"]
    contents = {name.removeprefix("\\"): module["num_cells_by_type"] for name, module in modules.items()}
    return {"family": family, "multipliers": config.multipliers} | tally(contents)


def tally(contents: Mapping[str, Mapping[str, int]]) -> dict[str, Any]:
    """The resources of the whole and of each unit, from each module's cells and instances by their type."""
    instances, cells = Counter[str](), defaultdict[str, Counter[str]](Counter)

    def visit(module: str, unit: str, copies: int) -> None:
        if module in UNITS:
            unit = module
            instances[unit] += copies
        for kind, count in contents[module].items():
            if kind in contents:
                visit(kind, unit, copies * count)
            else:
                cells[unit][kind] += copies * count

    visit(TOP, TOP, 1)
    units = {
        name: {"instances": instances[module]} | _resources(cells[module])
        for module, name in UNITS.items()
        if module in instances
    }
    return {"resources": _resources(sum(cells.values(), Counter[str]())), "units": units}


def _resources(cells: Mapping[str, int]) -> dict[str, int]:
    """`luts` includes those that serve as memory, as shift registers or as inverters."""
    kinds = {
        name: [cell for cell in cells if re.fullmatch(pattern, cell)] for name, pattern in _CELLS.items()
    }
    counts = {name: sum(cells[cell] for cell in found) for name, found in kinds.items()}
    counts["memory_luts"] = sum(cells[cell] * _LUTS_IN_RAM[cell] for cell in kinds["lut_rams"])
    luts = sum(counts[name] for name in ("logic_luts", "inverters", "memory_luts", "shift_registers"))
    return {"luts": luts} | counts
