"""RAMs that count their accesses, which no counter of the device does."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

_LOG = "accesses.txt"
_ACCESSES = {"disc_ram.v": "{63'b0, read_enable} + write_enable", "disc_ram_single_port.v": "enable"}
_COUNTING = """\
  reg [63:0] accesses = 0;
  integer log;
  always @(posedge clk) accesses <= accesses + ACCESSES;
  final begin
    log = $fopen("LOG", "a");
    $fdisplay(log, "%m %0d", accesses * WIDTH);
    $fclose(log);
  end
endmodule"""


def with_counting_rams(design: Mapping[str, str]) -> dict[str, str]:
    """A device of this Verilog leaves its counts in the working folder when it closes."""
    counting = _COUNTING.replace("LOG", _LOG)
    return dict(design) | {
        name: design[name].replace("endmodule", counting.replace("ACCESSES", _ACCESSES[name]))
        for name in design.keys() & _ACCESSES
    }


def take_accessed_bits() -> Counter[str]:
    """By each RAM's path, for the devices that have closed since the last call."""
    found, log = Counter[str](), Path(_LOG)
    for path, bits in re.findall(r"(\S+) (\d+)", log.read_text()):
        found[path] += int(bits)
    log.unlink()
    return found
