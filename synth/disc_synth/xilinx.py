"""Resource counts for Xilinx 7-series parts, from Yosys alone."""

import json
import re
from pathlib import Path
from typing import Any

from disc.config import Config
from disc_hw.export import TOP, verilog_files
from disc_synth.tools import find_tool, run_yosys

_RESOURCES = {
    "luts": r"LUT\d",
    "flip_flops": r"FD[CPRS]E",
    "block_rams_36k": r"RAMB36E1",
    "block_rams_18k": r"RAMB18E1",
    "dsps": r"DSP48E1",
    "lut_rams": r"RAM\d+\w+",
    "shift_registers": r"SRLC?\d+E",
    "carry_chains": r"CARRY4",
}


def count_resources(config: Config, folder: Path) -> dict[str, Any]:
    """The hierarchy is kept, so that a lane is mapped once whatever their number."""
    commands = [f"synth_xilinx -family xc7 -noiopad -top {TOP}", f"tee -o cells.json stat -json -top {TOP}"]
    run_yosys(find_tool("yosys"), folder, verilog_files(config), commands)
    cells = json.loads((folder / "cells.json").read_text())["design"]["num_cells_by_type"]
    resources = {
        name: sum(count for cell, count in cells.items() if re.fullmatch(pattern, cell))
        for name, pattern in _RESOURCES.items()
    }
    return {"multipliers": config.multipliers, "resources": resources}
