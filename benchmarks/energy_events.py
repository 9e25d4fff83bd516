"""The energy model's events against the RTL's, on a full-width DiT-XL block and one core of a preset.

The RAMs are replaced by ones that also count their accesses. Products are the device's own counters'.
"""

from collections import Counter

import reporting
from chip_cores import STEPS, work_of

from disc.config import load_config
from disc.device import DeviceOptions
from disc.device.backend import RtlBackend
from disc.golden.backend import GoldenBackend
from disc.isa.buffers import PLANES
from disc_sim.accesses import counting_accesses
from disc_sim.model import ModelledBackend
from disc_sim.physical.inventory import kind_of

_CONTROL = {"sequencer", "registers", "dma"}  # their queues and counters, which the model leaves out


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

    with counting_accesses() as accessed:
        for done in block.run(RtlBackend(quantised, config, memory), steps, patches):
            counted["products"] += (done.counters["useful"] + done.counters["padding"]) // PLANES
    for path, bits in accessed.items():
        kind = "control" if _CONTROL & set(path.split(".")) else kind_of(path.split("."))
        counted[f"{kind}_bytes"] += bits // 8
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
