"""From a configuration to a bitstream for an ECP5 board."""

import json
import re
import time
from pathlib import Path
from typing import Any

from disc.config import Config
from disc.errors import UserError
from disc_hw.export import verilog_files
from disc_synth.board.sources import BOARD_TOP, Board, board_files
from disc_synth.board.top import HERTZ
from disc_synth.carries import absorb_luts
from disc_synth.placement.floor import BLOCK_RAM, DSP
from disc_synth.routing import CONFIGURATION, RESOURCES, SMALLER, place_and_route
from disc_synth.tools import find_tool, run_yosys

_BLOCK_RAM_BYTES = 18 * 1024 // 8
_UNITS = "disc_top disc_lane disc_result_column disc_vector_element disc_vector_quantiser"
_SYNTHESIS = (
    # Units are mapped apart and once each. So their own copies of shared registers are not merged.
    f"setattr -mod -set keep_hierarchy 1 {_UNITS}",
    f"synth_ecp5 -top {BOARD_TOP} -run :map_gates",
    # A short sum is faster in LUTs, where it merges with its neighbours, than in a carry chain.
    "techmap t:$alu r:Y_WIDTH<=6 %i",
    "synth_ecp5 -run map_gates:map_luts",
    # In a chip this full a wire takes about 1,100 ps. The usual 300 lets logic grow too deep.
    "abc9 -maxlut 4 -script +&st;&b;&dch;&if,-W,1100;&mfs;&st;&dch;&if,-W,1100;&mfs",
    "clean",
    "synth_ecp5 -run map_cells:",
    "setattr -mod -unset keep_hierarchy",
    "flatten",
    "opt_clean -purge",
    "write_json netlist.json",
)


def build_bitstream(config: Config, board: Board, folder: Path, seed: int) -> tuple[bytes, dict[str, Any]]:
    """The bitstream and the figures. `folder` takes the sources and the logs."""
    yosys, nextpnr, ecppack = map(find_tool, ("yosys", "nextpnr-ecp5", "ecppack"))
    _check_size(config, board)
    began = time.monotonic()
    run_yosys(yosys, folder, board_files(config, board) | verilog_files(config), _SYNTHESIS)
    netlist = json.loads((folder / "netlist.json").read_text())
    absorb_luts(netlist["modules"][BOARD_TOP])
    (folder / "netlist.json").write_text(json.dumps(netlist))
    device = [*board.part, "--lpf", f"{BOARD_TOP}.lpf"]
    figures = read_report(place_and_route(nextpnr, device, board.floor, folder, HERTZ, seed))
    ecppack.run(["--compress", CONFIGURATION, "routed.bit"], folder, "ecppack.log")
    figures |= {"multipliers": config.multipliers, "minutes": round((time.monotonic() - began) / 60, 1)}
    return (folder / "routed.bit").read_bytes(), figures


def _check_size(config: Config, board: Board) -> None:
    """What is plain without the long synthesis."""
    for name, needed, available in (
        ("DSP multipliers", config.multipliers * config.dsp, len(board.floor.sites(DSP))),
        (
            "block RAMs",
            config.cores * config.geometry.total_bytes // _BLOCK_RAM_BYTES,
            len(board.floor.sites(BLOCK_RAM)),
        ),
    ):
        if needed > available:
            raise UserError(
                f"the design does not fit: it needs at least {needed:,} {name} of {available}; {SMALLER}"
            )


def read_report(report: dict[str, Any]) -> dict[str, Any]:
    """The figures in nextpnr's report, unless it misses the clock."""
    clock, timing = min(report["fmax"].items(), key=lambda item: item[1]["achieved"])
    paths = [each for each in report["critical_paths"] if clock in each["from"] and clock in each["to"]]
    steps = max((each["path"] for each in paths), key=lambda path: sum(step["delay"] for step in path))
    nets = [step["net"] for step in steps if "net" in step]
    path = f"from {_short(nets[0])} to {_short(steps[-1]['to']['cell'])}"
    if timing["achieved"] < HERTZ / 1e6:
        raise UserError(
            f"the design reaches {timing['achieved']:.1f} of {HERTZ / 1e6:g} MHz, on the path {path}; "
            "try another --seed, or a smaller configuration"
        )
    resources = {name: report["utilization"][cell] for name, cell in RESOURCES.items()}
    return {
        "fmax_mhz": round(timing["achieved"], 2),
        "clock_mhz": HERTZ / 1e6,
        "critical_path": path,
        "resources": {name: each["used"] for name, each in resources.items()},
        "available": {name: each["available"] for name, each in resources.items()},
    }


def _short(name: str) -> str:
    """Without the cell types that Yosys appends."""
    return re.split(r"_(?:TRELLIS|LUT4|CCU2C|PFUMX|L6MUX)|\$", name)[0] or name
