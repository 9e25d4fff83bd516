"""RAMs that count their accesses, which no counter of the device does."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

from disc.config import Config
from disc_sim import device
from disc_sim.design import cached_verilog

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


@contextmanager
def counting_accesses() -> Iterator[Counter[str]]:
    """Gives the bits accessed in each RAM, by its path, of the devices that open and close inside it.

    The counts are filled in at its end. Until then, the process works in a temporary folder.
    """
    bits = Counter[str]()
    with TemporaryDirectory() as folder, chdir(folder):
        with mock.patch.object(device, "cached_verilog", _counting_verilog):
            yield bits
        for path, count in re.findall(r"(\S+) (\d+)", Path(_LOG).read_text()):
            bits[path] += int(count)


def _counting_verilog(config: Config) -> dict[str, str]:
    design, counting = cached_verilog(config), _COUNTING.replace("LOG", _LOG)
    return design | {
        name: design[name].replace("endmodule", counting.replace("ACCESSES", _ACCESSES[name]))
        for name in design.keys() & _ACCESSES
    }
