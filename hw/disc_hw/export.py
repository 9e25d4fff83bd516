"""The design as Verilog."""

from disc.config import Config
from disc.host.garbage import uncollected
from disc_hw.parts.library import Library
from disc_hw.top import Top

TOP = "disc_top"


@uncollected()
def verilog_files(config: Config, prefix: str = "") -> dict[str, str]:
    """A file for each module, by its name. Ports are named as vendor tools expect: `m_axi_araddr`."""
    library = Library(prefix)
    library.define(TOP, Top(config), separator="_")
    return {f"{name}.v": text for name, text in sorted(library.convert().items())}
