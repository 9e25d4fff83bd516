"""The design as Verilog."""

from disc.config import Config
from disc_hw.parts.library import Library
from disc_hw.top import Top

TOP = "disc_top"


def verilog_files(config: Config) -> dict[str, str]:
    """A file for each module, by its name. Ports are named as vendor tools expect: `m_axi_araddr`."""
    library = Library()
    library.define(TOP, Top(config), separator="_")
    return {f"{name}.v": text for name, text in sorted(library.sources.items())}
