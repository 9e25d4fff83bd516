"""The energy model's events against the RTL's, on a full-width DiT-XL block and one core of a preset.

The RAMs are replaced by ones that also count their accesses. Products are the device's own counters'.
"""

import re
from collections import Counter
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import reporting
from chip_cores import STEPS, work_of

from disc.config import Config, load_config
from disc.device import DeviceOptions
from disc.device.backend import RtlBackend
from disc.golden.backend import GoldenBackend
from disc.isa.buffers import PLANES
from disc_sim.design import cached_verilog
from disc_sim.model import ModelledBackend
from disc_sim.physical.inventory import kind_of

_CONTROL = {"sequencer", "registers", "dma"}  # their queues and counters, which the model leaves out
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


def counting_verilog(config: Config) -> dict[str, str]:
    design = cached_verilog(config)
    for name in design.keys() & _ACCESSES:
        counting = _COUNTING.replace("ACCESSES", _ACCESSES[name]).replace("LOG", _LOG)
        design[name] = design[name].replace("endmodule", counting)
    return design


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("config")
    parser.add_argument("method", choices=STEPS)
    parser.add_argument("--tokens", type=int, default=64)
    options = parser.parse_args()
    config = load_config(options.config).one_core
    (block, patches), steps, memory = (
        work_of(options.method, options.tokens),
        STEPS[options.method],
        DeviceOptions(),
    )
    quantised, counted, modelled = block.quantised(), Counter[str](), Counter[str]()

    with TemporaryDirectory() as folder, chdir(folder):
        with mock.patch("disc_sim.device.cached_verilog", counting_verilog):
            for done in block.run(RtlBackend(quantised, config, memory), steps, patches):
                counted["products"] += (done.counters["useful"] + done.counters["padding"]) // PLANES
        for path, bits in re.findall(r"(\S+) (\d+)", Path(_LOG).read_text()):
            kind = "control" if _CONTROL & set(path.split(".")) else kind_of(path.split("."))
            counted[f"{kind}_bytes"] += int(bits) // 8
    model = ModelledBackend(GoldenBackend(quantised), block.graph, config, memory, watching=True)
    for done in block.run(model, steps, patches):
        modelled.update(done.counters)
    modelled["products"] = modelled["products_8x8"] + modelled["products_2x8"] // PLANES

    table = {
        name.replace("_", " ").capitalize(): {
            "In RTL, millions": count / 1e6,
            "Modelled": modelled[name] / 1e6,
            "Error, %": 100 * (modelled[name] / count - 1),
        }
        for name, count in counted.items()
    }
    reporting.report(table, options)


if __name__ == "__main__":
    main()
