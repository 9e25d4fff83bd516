"""Delay and power, from OpenSTA."""

import re
from dataclasses import dataclass
from pathlib import Path

from disc.errors import UserError
from disc_synth.asic.mapping import CELLS, NETLIST, RAM_PINS
from disc_synth.tools import Tool

POWER_MHZ = 100
ACTIVITY = 0.1
"""Changes a cycle, assumed of every net."""

_PERIOD_NS = 1000 / POWER_MHZ
_SCRIPT = f"""\
read_liberty {CELLS}
read_liberty {RAM_PINS}
set_cmd_units -time ns
read_verilog {NETLIST}
link_design MODULE
create_clock -name clk -period {_PERIOD_NS} [get_ports clk]
foreach port [all_inputs] {{
  if {{[lsearch {{clk rst}} [get_full_name $port]] < 0}} {{ set_input_delay 0 -clock clk $port }}
}}
set_output_delay 0 -clock clk [all_outputs]
report_checks -path_delay max -digits 3
set_power_activity -global -activity {ACTIVITY}
report_power -digits 4
exit
"""


@dataclass(frozen=True)
class Timing:
    """Of a module with all that it contains."""

    delay_ns: float
    path: str
    watts: float


def time_module(sta: Tool, module: str, folder: Path) -> Timing:
    (folder / f"{module}.tcl").write_text(_SCRIPT.replace("MODULE", module))
    log_name = f"{module}.log"
    log = sta.run(["-no_init", "-no_splash", "-exit", f"{module}.tcl"], folder, log_name)
    # OpenSTA carries on after an error, and prints figures for whatever it has read.
    if re.search(r"^Error|syntax error|not found\. +Creating black box", log, re.M):
        raise sta.failure(log, folder / log_name)
    slack = re.search(r"(-?[\d.]+) +slack", log)
    ends = re.search(r"Startpoint: (\S+).*?Endpoint: (\S+)", log, re.S)
    power = re.search(r"^Total(?: +\S+){3} +(\S+)", log, re.M)
    if not (slack and ends and power):
        raise UserError(
            f"OpenSTA found no timing for {module}; check the library, and see {folder / log_name}"
        )
    return Timing(_PERIOD_NS - float(slack[1]), f"from {ends[1]} to {ends[2]}", float(power[1]))
