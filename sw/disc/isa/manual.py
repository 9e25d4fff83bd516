"""The tables of docs/isa.md, from the definitions. `python -m disc.isa.manual docs/isa.md` renews them."""

import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from disc.config import PRESETS
from disc.isa import instructions as isa
from disc.isa.buffers import Buffer, Geometry
from disc.isa.registers import REGISTER_MAP


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(map(str, line)) + " |\n" for line in lines)


def _uses(uses: Iterable[isa.Use]) -> str:
    def describe(use: isa.Use) -> str:
        condition = f" if `{use.when}`" if use.when else f" unless `{use.unless}`" if use.unless else ""
        return "all " * use.whole + use.buffer + " in place" * use.in_place + condition

    return ", ".join(map(describe, uses))


def _spans(fields: dict[str, int]) -> str:
    spans, offset = [], isa.OPCODE_BITS
    for name, bits in fields.items():
        spans.append(f"`{name}` {offset + bits - 1}:{offset}" if bits > 1 else f"`{name}` {offset}")
        offset += bits
    return ", ".join(spans)


def _size(geometry: Geometry, buffer: Buffer) -> str:
    shape = geometry.shape(buffer)
    return f"{shape.parts} × {shape.words} × {shape.bits}" if buffer in geometry.buffers else ""


def tables() -> dict[str, str]:
    return {
        "instructions": _table(
            ("Opcode", "Name", "Queue", "Effect", "Reads", "Writes", "Needs"),
            (
                (
                    i.opcode,
                    f"`{i.name}`",
                    i.unit or "",
                    i.summary,
                    _uses(i.reads),
                    _uses(i.writes),
                    i.needs or "",
                )
                for i in isa.INSTRUCTIONS.values()
            ),
        ),
        "fields": _table(
            ("Queue", "Fields and their bits"),
            [("none", _spans(isa.SCALAR_FIELDS)), *((u, _spans(f)) for u, f in isa.UNIT_FIELDS.items())],
        ),
        "buffers": _table(
            ("Buffer", *(f"`{name}`" for name in PRESETS)),
            ((buffer, *(_size(config.geometry, buffer) for config in PRESETS.values())) for buffer in Buffer),
        ),
        "registers": _table(
            ("Offset", "Name", "Bits", "Access", "Meaning"),
            (
                (f"{r.offset:#04x}", f"`{r.name}`", r.bits, "write" if r.writable else "read", r.summary)
                for r in REGISTER_MAP
            ),
        ),
    }


def renewed(page: str) -> str:
    """`page` with today's table after each `<!-- table: NAME -->` line."""
    current = tables()
    return re.sub(r"(<!-- table: (\w+) -->\n)(\|.*\n)*", lambda match: match[1] + current[match[2]], page)


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(renewed(path.read_text("utf-8")), "utf-8")
