"""What a newcomer installs, and the tutorial's code."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
DRAW = "generate --backend rtl --check --steps 2 --guidance 1 --model dit"


def run(*command, **how):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **how)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_doctor_names_what_it_finds_and_how_to_get_the_rest(disc, monkeypatch, tmp_path):
    assert re.search(r"found +Verilator .*version 5\.", disc("doctor").out)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("DISC_CACHE", str(tmp_path))
    done = disc("doctor")
    assert done.status == 0 and re.search(r"MISSING +Verilator .*python -m disc_sim.verilator", done.out)
    assert re.search(r"MISSING +sta .*apt install opensta", done.out)


@pytest.mark.slow
def test_an_installed_copy_draws_and_exports(disc, saved, tmp_path):
    """From a wheel, which brings the dependencies, and then in its place from git."""
    pip = (sys.executable, "-m", "pip", "--python", "new/bin/python")
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    venv.create("new")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
    [wheel] = tmp_path.glob("*.whl")
    for name, source in {"wheel": wheel, "git": f"git+{ROOT.as_uri()}"}.items():
        run(*pip, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", source, env=clean)
        found = run("new/bin/python", "-c", "import disc_hw; print(disc_hw.__file__)", env=clean)
        assert found.startswith(str(tmp_path))
        run("new/bin/disc", *DRAW.split(), "--config", "tiny", "-o", f"{name}.png", env=clean)
        run("new/bin/disc", "verilog", "--config", "tiny", "-o", name, env=clean)
        run("new/bin/disc", "estimate", "--steps", "1", env=clean)
        assert Path(f"{name}.png").stat().st_size and Path(name, "driver/disc.c").exists()
        assert Path(name, "README.md").read_text() == (ROOT / "docs/integration.md").read_text()
        run(*pip, "uninstall", "--yes", wheel.name.partition("-")[0], env=clean)
        assert not Path("new/bin/disc").exists()
    shutil.rmtree("new")  # gigabytes, which pytest would keep


@pytest.mark.slow
def test_the_oldest_dependencies_that_are_allowed_suffice(disc, saved):
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [each.partition(",")[0].replace(">=", "==") for each in needed]
    venv.create("old")
    run(sys.executable, "-m", "pip", "--python", "old/bin/python", "install", "--no-compile", *oldest, ROOT)
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    for line in (
        f"{DRAW} --config tiny --method disc",
        "sweep --model dit --steps 1 --vary lanes=4,8 --jobs 2",
        "tune --model dit --steps 2 --psnr 5 --seeds 1 --methods ctr --trials 4",
        "compare --model pixart --prompt-embeds text --steps 1 --guidance 1 --backend float --report r.html",
        "verilog --config tiny -o ip",
    ):
        run("old/bin/disc", *line.split(), env=clean)
    shutil.rmtree("old")


@pytest.mark.slow
def test_make_demo_draws_the_readmes_picture_in_a_new_checkout(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / ".venv").symlink_to(sys.prefix)
    assert "in every bit" in run("make", "--assume-old=.venv/.installed", "demo", cwd=tmp_path)
    drawn, shown = (
        np.array(Image.open(each / "demo.png"), int) for each in (tmp_path / "build", ROOT / "docs")
    )
    assert np.abs(drawn - shown).mean() < 3  # the calibration's floats differ between processors
