"""Tables as Markdown, and as plots."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from disc.errors import UserError
from disc_cli.figures import svg_figure
from disc_studies.papers.networks import NETWORKS
from disc_studies.papers.parts import Table
from disc_studies.papers.reproduction import Reproduction

_TITLE = "# DiSC and DSTAR, reproduced"
_PREFACE = """Written by `disc reproduce`. Columns marked *paper* are published. Ours are modelled: the cycle
model runs compiled programs for the presets `disc-chip` and `dstar-chip`, at each paper's bandwidth
and clock, which synthesis does not reach: `disc estimate` prints the one that it does. Nothing is fitted.

- A row's *command* gives its figures. Without `--method` and the shares, it gives the dense run beside it.
- *Without traffic* makes the transfers of masks, caches and stored probabilities free, as the papers do:
  add `--free-traffic masks,caches,probabilities`.
- A speed-up over the GPU is what the *hardware* gives, dense against dense, times what the *algorithm* gives
  on the chip.
- A claim *holds* if we come within a tenth of it, or of the low end of its range."""


def check_ours(readme: Path, results: Path, plots: Iterable[Path]) -> None:
    """Refuse to replace a file that an earlier run did not write."""
    marks = {readme: _TITLE, results: '"tables": {', **dict.fromkeys(plots, "matplotlib.org")}
    for path, mark in marks.items():
        if path.exists() and not (readme.exists() and mark.encode() in path.read_bytes()):
            raise UserError(f"{path} is not from disc reproduce; choose another folder with -o")


def markdown(found: Reproduction) -> str:
    parts = [_TITLE, _PREFACE]
    for table in found.tables.values():
        lines = [
            list(table.rows[0]),
            ["---"] * len(table.rows[0]),
            *(
                [_code(each) if key == "command" else _cell(each) for key, each in row.items()]
                for row in table.rows
            ),
        ]
        parts += [f"## {table.title}", table.note, "\n".join(f"| {' | '.join(line)} |" for line in lines)]
        parts.append(f"![{table.title}]({table.name}.svg)")
    steps = ((NETWORKS[name], step) for name, step in found.baseline.steps.items() if name in NETWORKS)
    parts += [
        "## Sources",
        f"Energy and area are for the technology {_text(found.technology.name)}. The GPU is "
        f"{_text(found.baseline.name)}, with its times scaled to each case's steps. Published times "
        "mostly include the text encoder and the VAE, which ours do not; `disc baseline` times just the "
        "same shapes.",
        "\n".join(f"- {network.title}: {_text(step.source)}" for network, step in steps),
    ]
    return "\n\n".join(parts) + "\n"


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{1 if abs(value) >= 10 else 2}f}"
    return "–" if value is None else str(value)


def _code(text: str) -> str:
    """In a table's cell. It may hold the name of a user's file."""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return fence + " ".join(text.splitlines()).replace("|", r"\|") + fence


def _text(text: str) -> str:
    """A user's text, which must not become markup."""
    return re.sub(r"([\\<>\[\]|*_&!#])", r"\\\1", " ".join(text.split()))


def plot(table: Table) -> bytes:
    places, height = np.arange(len(table.rows)), 0.8 / len(table.plotted)
    with svg_figure(8, 1.5 + 0.15 * len(table.rows) * (1 + len(table.plotted))) as (figure, result):
        axes = figure.subplots()
        for index, column in enumerate(table.plotted):
            values = [np.nan if row[column] is None else row[column] for row in table.rows]
            axes.barh(places + index * height, values, height, label=column)
        axes.set_yticks(places + 0.4 - height / 2, [next(iter(row.values())) for row in table.rows])
        axes.invert_yaxis()
        axes.set(title=table.title, xlabel=table.axis)
        figure.legend(loc="outside lower center", ncols=2)
    return result.getvalue()
