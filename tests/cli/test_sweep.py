import csv
import json
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from disc_studies import estimate, sweep, sweeping
from disc_studies.sweeping import rows
from disc_studies.sweeping.front import unbeaten

pytestmark = pytest.mark.usefixtures("saved", "disc")

SWEEP = "sweep --model dit --config tiny --steps 2"
NET = "dit/transformer/config.json"
OWN_METHOD = Path(__file__).with_name("own_method.py")


@pytest.fixture
def made(monkeypatch):
    """The names of the points that were computed in this process."""
    names = []
    monkeypatch.setattr(
        sweeping, "evaluate", lambda *given: names.append(given[1][0].name) or rows.evaluate(*given)
    )
    return names


def table(path="sweep.csv"):
    with Path(path).open(newline="") as file:
        return {row["point"]: row for row in csv.DictReader(file)}


def test_points_equal_estimates_and_an_illegal_one_is_recorded(disc):
    done = disc(
        f"{SWEEP} --jobs 1 --methods dense ctr --tokens-reused 0.5 --vary lanes=2,3,4 --vary period=1,2"
    )
    assert done.status == 0 and "6 points modelled, and 3 illegal" in done.out
    found = table()
    assert "power of two" in found["method=dense lanes=3"]["error"]
    alone = disc("estimate --model dit --config tiny --steps 2 --method ctr --tokens-reused 0.5").out
    assert f"{int(found['method=ctr lanes=4 period=2']['cycles']):,} (modelled)" in alone
    front = {name for name, row in found.items() if row["pareto"] == "True"}
    assert front == {"method=ctr lanes=2 period=2", "method=ctr lanes=4 period=2"}
    assert "method=ctr lanes=2 period=2" in Path("sweep.svg").read_text()


def test_a_changed_method_file_is_a_new_point(disc):
    for period in (1, 2):
        Path("my method.toml").write_text(f'method = "ctr"\nperiod = {period}')
        assert disc(f"{SWEEP} --tokens-reused 0.5 --methods", "my method.toml").status == 0
    assert len({row["cycles"] for row in table().values()}) == 2


def test_a_row_cut_short_is_made_again_and_no_other(disc, made):
    line = f"{SWEEP} --jobs 1 --vary lanes=2,4"
    disc(line)
    whole = Path("sweep.csv").read_bytes()
    Path("sweep.csv").write_bytes(whole[:-30])
    assert "resuming sweep.csv: 1 of its rows kept" in disc(line).err
    assert len(made) == 3 and Path("sweep.csv").read_bytes() == whole
    assert "resuming" not in disc(f"{line} --fresh").err and len(made) == 5


def test_a_script_gets_a_table_over_any_option_within_its_bounds():
    import pandas

    one = estimate(NET, config="tiny", steps=2, bandwidth=2, height=8, width=8)
    vary = {"bandwidth": [2, 64], "size": [8], "cores": range(1, 3)}
    found = sweep(NET, config="tiny", steps=2, vary=vary, max_area=1.5 * one.area_mm2, jobs=1)
    frame = pandas.DataFrame(found).set_index(["cores", "bandwidth"])
    assert frame.cycles[1, 2] == one.cycles > frame.cycles[1, 64] > frame.cycles[2, 64]
    for total, parts in (
        ("cycles", "cycles_by_cause."),
        ("joules", "joules_by_unit."),
        ("area_mm2", "mm2_by"),
    ):
        np.testing.assert_allclose(frame.filter(like=parts).sum(axis=1), frame[total])
    thriftier = ["method=dense bandwidth=2 cores=1 size=8"] * int(frame.joules[1, 2] < frame.joules[1, 64])
    assert [row["point"] for row in found.front] == ["method=dense bandwidth=64 cores=1 size=8", *thriftier]
    assert not sweep(NET, config="tiny", steps=2, max_power=one.watts / 100).front
    assert not list(Path().glob("*.csv"))


def test_a_trace_gives_the_sparsity(disc):
    disc("capture --model dit --steps 3 --method ctr --at-steps 0-2")
    found = sweep(trace="trace.safetensors", vary={"preset": ["tiny", "fpga"]}, jobs=1)
    assert (
        found[1]["cycles"] == estimate(trace="trace.safetensors", config="fpga").cycles != found[0]["cycles"]
    )


def test_rows_of_a_model_that_has_changed_are_computed_again(disc):
    line = f"sweep --model {NET} --config tiny --steps 1 --jobs 1 --vary"
    disc(line, "lanes=2,4")
    before = float(table()["method=dense lanes=2"]["seconds"])
    Path(NET).write_text(json.dumps(json.loads(Path(NET).read_text()) | {"num_layers": 6}))
    assert "2 computed again (its model, method or another input has changed)" in disc(line, "lanes=4").err
    assert float(table()["method=dense lanes=2"]["seconds"]) > 2.5 * before


def test_rows_of_another_model_of_the_hardware_are_marked_until_they_are_computed_again(disc, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    disc(SWEEP)
    monkeypatch.setattr(rows, "source_digest", lambda: "later")
    with monkeypatch.context() as patch:
        patch.setattr(sweeping, "evaluate", interrupt)
        assert disc(SWEEP).status == 130
    [row] = table().values()
    assert "another model of the hardware" in row["stale"] and row["cycles"] and not row["pareto"]
    assert disc(SWEEP).status == 0 and not table()["method=dense"]["stale"]


def test_a_method_of_ones_own_is_varied_and_followed_through_an_edit(disc, made):
    shutil.copy(OWN_METHOD, "own.py")
    line = f"{SWEEP} --tokens-reused 0.9 --jobs 1 --methods dense,own.py --vary late.start=0,4"
    assert disc(line).status == 0
    dense, early, late = (int(row["cycles"]) for row in table().values())
    assert early < late == dense
    Path("own.py").write_text(OWN_METHOD.read_text().replace("index < START.value(values)", "True"))
    assert disc(line).status == 0 and len(made) == 5
    assert {int(row["cycles"]) for row in table().values()} == {dense}
    assert "2 rows are marked as stale" in disc(f"{SWEEP} --tokens-reused 0.9").out


def test_rows_of_errors_bind_nothing(disc):
    line = f"sweep --model {NET} --steps 3 --methods ctr"
    assert "give --tokens-reused" in disc(line).err
    assert disc(f"{line} --tokens-reused 0.5").status == 0


@pytest.mark.parametrize(
    ("digits", "delimiter", "again"), [(".15g", ";", 0), (".15g", "\t", 0), (".2f", ",", 1)]
)
def test_a_spreadsheets_copy_gives_the_right_figures_and_keeps_its_notes(
    disc, made, digits, delimiter, again
):
    def as_saved(text):
        try:
            return format(float(text), digits)
        except ValueError:
            return {"True": "TRUE"}.get(text, text)

    line = f"sweep --model {NET} --config tiny --steps 1"
    disc(line)
    [before] = table().values()
    lines = [["Notes", *before, ""], ["café, 1", *map(as_saved, before.values()), "more"], [""] * 9]
    with Path("sweep.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, delimiter=delimiter).writerows(lines)
    assert disc(line).status == 0 and len(made) == 1 + again
    [after] = table().values()
    assert float(after["seconds"]) == pytest.approx(float(before["seconds"]), rel=1e-12)
    assert after["Notes"] == "café, 1" and "more" in after.values()
    Path("sweep.csv").write_text("My title\n" + Path("sweep.csv").read_text())
    assert "row 1 above its header" in disc(line).err


def test_only_a_plot_of_a_sweep_is_replaced_unasked(disc):
    disc(SWEEP)
    assert "wrote sweep.svg" in disc(SWEEP).out
    Path("sweep.svg").write_text("mine")
    done = disc(SWEEP)
    assert done.status == 0 and "--plot" in done.err and Path("sweep.svg").read_text() == "mine"


def test_the_front_equals_its_definition():
    costs = np.random.default_rng(0).integers(8, size=(400, 3))
    points = {tuple(each) for each in costs if each.sum() > 9}
    beaten = {one for one in points for other in points if other != one and min(np.subtract(one, other)) >= 0}
    assert unbeaten(points) == points - beaten and len(beaten) < len(points) - 10


@pytest.mark.slow
def test_a_plain_script_sweeps_its_own_recipe_on_processes():
    call = "vary={'late.start': [0, 4]}, tokens_reused=0.9, steps=2, config='tiny', jobs=2"
    script = f"from disc_studies import sweep\nearly, late = sweep({NET!r}, methods=RECIPE, {call})\n"
    Path("script.py").write_text(OWN_METHOD.read_text() + script + "print(early['cycles'] < late['cycles'])")
    assert subprocess.run([sys.executable, "script.py"], capture_output=True, text=True).stdout == "True\n"


@pytest.mark.slow
def test_it_resumes_after_a_kill_and_leaves_no_worker(disc):
    line = f"{SWEEP} --vary lanes=2,4 --vary cores=1,2,3,4,5,6 --vary bursts=4,8 --vary slack=2,4"
    process = subprocess.Popen([sys.executable, "-m", "disc_cli", *line.split(), "--jobs", "2"])
    while not Path("sweep.csv").exists() or len(table()) < 2:
        assert process.poll() is None
        time.sleep(0.02)
    workers = psutil.Process(process.pid).children()
    process.send_signal(signal.SIGKILL)
    process.wait()
    kept = {name: row["cycles"] for name, row in table().items() if row["version"]}
    alive = psutil.wait_procs(workers, timeout=10)[1]
    assert workers and all(each.status() == psutil.STATUS_ZOMBIE for each in alive) and len(kept) < 48
    assert disc(f"{line} --jobs 1").status == 0
    assert (
        len(table()) == 48 and kept.items() < {name: row["cycles"] for name, row in table().items()}.items()
    )


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_table(disc):
    from distributed import LocalCluster

    line = f"{SWEEP} --vary lanes=2,3,4"
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        assert disc(f"{line} --scheduler {cluster.scheduler_address}").status == 0
    assert disc(f"{line} --jobs 1 -o local.csv").status == 0
    assert table() == table("local.csv")


@pytest.mark.slow
def test_a_dask_cluster_without_disc_is_named(disc):
    from distributed import LocalCluster

    def forget_disc():
        sys.modules.update(dict.fromkeys(("disc", "disc_studies", "disc_studies.sweeping.rows")))

    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        with cluster.get_client() as client:
            client.run(forget_disc)
        done = disc(f"{SWEEP} --scheduler {cluster.scheduler_address}")
    assert done.status == 2 and "a Dask worker cannot run disc" in done.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--vary lane=2,4", "did you mean 'lanes'"),
        ("--vary lanes=2 --vary lanes=4", "given twice"),
        ("--vary period=2,3", "none of the methods"),
        ("--vary lanes=3 -o new.csv", "no point is legal"),
        (
            " ".join(f"--vary {key}={','.join(map(str, range(208)))}" for key in ("lanes", "cores", "steps")),
            "8,998,912",
        ),
        ("--vary size=8 --vary height=8", "two keys"),
        ("--steps 3", "other options"),
        ("-o mine.csv", "is not a table"),
        ("--jobs 2 --scheduler anywhere", "not allowed with"),
    ],
)
def test_a_mistake_loses_nothing(disc, line, message):
    disc(SWEEP)
    Path("mine.csv").write_text("a,b\n1,2\n")
    before = table(), Path("mine.csv").read_text()
    done = disc(f"{SWEEP} {line}")
    assert done.status == 2 and message in done.err
    assert (table(), Path("mine.csv").read_text()) == before
