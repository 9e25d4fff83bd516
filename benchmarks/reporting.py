"""How a benchmark gives its results: as a table that it prints, and that `--json` hands to `make figures`."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from disc_studies.estimating import Estimate

Table = dict[str, dict[str, Any]]
"""Cells by row and column: numbers, texts, or pairs for ranges. A column's name has its unit."""


def parser(description: str | None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    made.add_argument("--json", type=Path, metavar="FILE", help="also write the table there")
    return made


def report(table: Table, options: argparse.Namespace) -> None:
    print(markdown(table))
    if options.json:
        options.json.write_text(json.dumps(table, default=float))


def efficiency(found: "Estimate") -> dict[str, float]:
    """A MAC is two operations."""
    operations = 2e-12 * found.figures["macs_executed"]
    return {"TOPS/mm²": operations / found.seconds / found.area_mm2, "TOPS/W": operations / found.joules}


def markdown(table: Table) -> str:
    columns = list(dict.fromkeys(column for row in table.values() for column in row))
    rows = ([name, *(cell(row.get(column)) for column in columns)] for name, row in table.items())
    lines = ["", *columns], ["---"] * (1 + len(columns)), *rows
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def cell(value: Any) -> str:
    """Counts in full, and other numbers to three digits."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list | tuple):
        return " to ".join(map(cell, value))
    if isinstance(value, int) or abs(value) >= 100:
        return f"{value:,.0f}"
    return str(float(f"{value:.3g}"))
