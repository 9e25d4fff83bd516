"""The design as Verilog."""

from amaranth import Value

from disc.config import Config
from disc_hw.parts.library import Library
from disc_hw.top import Top

TOP = "disc_top"


def verilog_files(config: Config) -> dict[str, str]:
    """Each file's text by its name. Ports are named as vendor tools expect: `m_axi_araddr`."""
    library, top = Library(), Top(config)
    ports = [
        ("_".join(map(str, path)), Value.cast(value), None) for path, _, value in top.signature.flatten(top)
    ]
    library.define(TOP, top, ports)
    return {f"{name}.v": text for name, text in sorted(library.sources.items())}
