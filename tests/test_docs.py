"""The manual points only at what exists, and its tables are those of its data."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from disc.config import PRESETS
from disc_sim.physical.clocks import SYNTHESISED_GHZ, nearest_preset
from released.promises import released_json

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_named_files_exist(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"
    for path in re.findall(r"[` ]((?:sw|hw|sim|synth|tests|benchmarks)/[\w/.]*\w)", text):
        assert (ROOT / path).exists(), path


def test_the_manual_names_real_tests():
    sources = "".join(f"{path.name}\n{path.read_text()}" for path in ROOT.glob("tests/**/test_*.py"))
    named = set(re.findall(r"\btest_\w+", (ROOT / "docs/contributing.md").read_text()))
    assert named and named <= set(re.findall(r"\btest_\w+", sources))


def test_every_page_is_in_the_readme():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(
        re.findall(r"docs/\w+\.md", PAGES[0].read_text())
    )


def test_the_tables_equal_their_data():
    cog = [sys.executable, "-m", "cogapp", "--check", "--diff", "-P", "-I", ROOT / "benchmarks"]
    done = subprocess.run([*cog, "-p", "from figures import *", *PAGES], capture_output=True, text=True)
    assert done.returncode == 0, f"run `make tables`\n{done.stdout}{done.stderr}"


@pytest.fixture
def figures(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    import figures

    return figures


def test_each_figure_has_a_recorder_and_stands_once(figures):
    shown = re.findall(r'show\("([\w-]+)"\)', "".join(page.read_text() for page in PAGES))
    assert sorted(shown) == sorted(figures.recorded()) == sorted(figures.FIGURES)


@pytest.mark.parametrize(
    ("name", "sample"),
    [
        ("ecp5", "synth-ecp5"),
        ("xilinx", "synth-xilinx"),
        ("asic", "synth-asic"),
        ("switches", "synth-asic"),
        ("papers", "reproduce"),
    ],
)
def test_a_long_figures_recorder_reads_its_commands_json(figures, name, sample):
    table = figures.FIGURES[name].recorder(lambda *_: released_json(sample))
    assert table.keys() == figures.recorded()[name]["table"].keys()


@pytest.mark.parametrize("name", PRESETS)
def test_estimates_state_the_synthesised_clock(figures, name):
    reached = figures.recorded()["presets"]["table"][f"`{name}`"]["Clock, GHz"]
    assert 0.95 * reached < SYNTHESISED_GHZ[nearest_preset(PRESETS[name])] <= reached


def test_a_figure_is_recorded_unless_its_command_fails(figures, monkeypatch, tmp_path):
    from recorders import Figure

    write = "import sys; open(sys.argv[2], 'w').write(str(2 / 3))"
    for name, program in {"good": write, "bad": f"{write}; sys.exit(1)"}.items():
        command = f'python -c "{program}"'
        figure = Figure("Measured", lambda run, command=command: {"row": {"Share": run(command)}})
        monkeypatch.setitem(figures.FIGURES, name, figure)
    monkeypatch.setattr(figures, "DATA", tmp_path / "figures.json")
    monkeypatch.setattr(figures, "ROOT", tmp_path)
    monkeypatch.setattr(figures, "_revision", lambda: "abc1234")
    figures.DATA.write_text('{"bad": "as before"}')
    figures.record("good")
    with pytest.raises(SystemExit, match="status 1"):
        figures.record("bad")
    assert json.loads(figures.DATA.read_text())["bad"] == "as before"
    assert "| row | 0.667 |" in figures.show("good") and "at revision abc1234" in figures.show("good")


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    packages = "sw", "hw", "sim", "synth"
    for name in packages:
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(tmp_path / name) for name in packages),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    }
    readers = {"python": ["tee", "late.py"], "diff": ["git", "apply", "-"], "sh": ["sh", "-e"]}
    shown = ""
    for kind, text in re.findall(
        r"^```(\w+)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S
    ):
        done = subprocess.run(
            readers[kind], input=text, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, text + done.stderr
        shown += done.stdout
    assert shown.count("in every bit") == 2
    assert len((tmp_path / "late.csv").read_text().splitlines()) == 4
    assert 'method = "late.py"' in (tmp_path / "late.toml").read_text()
