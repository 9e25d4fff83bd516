"""Estimates over a grid, and their Pareto front."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from filelock import FileLock, Timeout

from disc.errors import UserError
from disc.host.cache import cache_folder
from disc.host.notices import progress
from disc_studies.options import EstimateOptions, MethodChoice, checked, listed, path
from disc_studies.provenance import announce, digest
from disc_studies.sweeping.front import GOALS, unbeaten
from disc_studies.sweeping.grid import Grid, Point
from disc_studies.sweeping.rows import described, evaluate, first_scenes_of, scene_of, staleness
from disc_studies.sweeping.table import TABLE_VERSION, Row, Table, is_figure
from disc_studies.workers import finished

_MARKS = ("error", "stale", "pareto", "within_bounds", "check")


class Sweep(list[Row]):
    """A row for each point, with the columns of the CSV file. `pandas.DataFrame` takes it as it is."""

    @property
    def modelled(self) -> list[Row]:
        """The rows whose figures are current."""
        return [row for row in self if not row["error"] and not row["stale"]]

    @property
    def front(self) -> list[Row]:
        """The Pareto front of time, energy and area among the points within the bounds, fastest first."""
        return sorted((row for row in self if row["pareto"]), key=lambda row: row["seconds"])


def sweep(
    model: str | Path | None = None,
    *,
    methods: MethodChoice | Sequence[MethodChoice] = (),
    vary: Mapping[str, Iterable[object]] | None = None,
    max_area: float | None = None,
    max_power: float | None = None,
    output: str | Path | None = None,
    fresh: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    **options: Unpack[EstimateOptions],
) -> Sweep:
    """Run `estimate` on every combination of `methods` and of the values in `vary`.

    A key of `vary` is one of the configuration's, a method's setting, or an option of `estimate`. Points
    over `max_area` mm² or `max_power` watts stay off the front. The CSV file `output` gets each row as it
    ends, and its current rows are used again unless `fresh`. The work is shared among `jobs` processes, or
    the workers of the Dask `scheduler`.
    """
    fixed = checked(options, EstimateOptions, model=model)
    limits = checked({}, max_area=max_area, max_power=max_power, jobs=jobs)
    axes = list((vary or {}).items())
    grid = Grid(listed(methods), axes, traced="trace" in fixed or any(key == "trace" for key, _ in axes))
    file = None if output is None else path(output)
    with _locked(file):
        table = Table(file)
        left = _reconcile(table, grid, fixed, fresh, file)
        table.save()
        results = finished(partial(evaluate, fixed), left, limits.get("jobs"), scheduler)
        with closing(results), progress("sweep", len(left), "point") as bar:
            for (point, current), found in results:
                table.add(_renewed(table.rows.get(point.name, {}), current, found))
                bar.update()
        _mark(table.rows.values(), limits.get("max_area", math.inf), limits.get("max_power", math.inf))
        table.rows = dict.fromkeys(grid.points, Row()) | table.rows  # in the grid's order, however they ended
        table.save()
    errors = [table.rows[name].get("error") for name in grid.points]
    if all(errors):
        raise UserError(f"no point is legal{f', as {file} records' if file else ''}. The first: {errors[0]}")
    columns = table.columns()
    return Sweep({name: row.get(name) for name in columns} for row in table.rows.values())


@contextmanager
def _locked(file: Path | None) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            if file:
                lock = cache_folder() / f"sweep-{digest(file.resolve())}.lock"
                stack.enter_context(FileLock(lock, blocking=False))
        except Timeout:
            raise UserError(f"another sweep is writing {file}; wait, or choose another with -o") from None
        yield


def _reconcile(
    table: Table, grid: Grid, fixed: Mapping[str, Any], fresh: bool, file: Path | None
) -> list[tuple[Point, Row]]:
    """Mark the stored rows that are out of date, and give the points to compute, as they are described."""
    stamp, points = {"scene": scene_of(fixed), "version": TABLE_VERSION}, dict(grid.points)
    scenes = stamp["scene"], *first_scenes_of(fixed)
    for name, row in list(table.rows.items()):
        if fresh or "seconds" not in row:  # an illegal point is quick, and its cause may have been mended
            table.rows[name] = _without_results(row)
            if name not in points and (fresh or row["scene"] not in scenes):
                del table.rows[name]
            elif name not in points:
                table.rows[name] = row
        elif row["scene"] not in scenes:
            raise UserError(
                f"{file} holds a sweep with other options; choose another file with -o, or add --fresh"
            )
        elif point := grid.point_named(name, row.get("method", "")):
            points[name] = point
        else:
            table.rows[name] = row | {"stale": staleness(row, None)}

    left, kept, reasons = [], 0, Counter[str]()
    for name, point in points.items():
        stored, current = table.rows.get(name, {}), described(fixed, point) | stamp
        reason = staleness(stored, current) if "seconds" in stored else None
        if reason:
            stored["stale"] = reason
            reasons[reason] += 1
        if "error" in current:
            table.rows[name] = _renewed(stored, current, current)
        elif "seconds" in stored and not reason:
            table.rows[name] = stored | current | {"stale": None, "error": None}
            kept += 1
        else:
            left.append((point, current))
    for row in table.rows.values():
        row |= {"pareto": None, "within_bounds": None}
    if kept or reasons:
        again = "".join(f"; {count} computed again ({reason})" for reason, count in reasons.items())
        announce(f"resuming {file}: {kept} of its rows kept{again}. --fresh starts again")
    return left


def _renewed(stored: Row, current: Row, found: Row) -> Row:
    """Figures that could not be computed again stay, still marked as stale."""
    if "error" in found and "seconds" in stored:
        return stored | {"error": found["error"]}
    return _without_results(stored) | current | found


def _without_results(row: Row) -> Row:
    return {name: value for name, value in row.items() if not is_figure(name) and name not in _MARKS}


def _mark(rows: Iterable[Row], max_area: float, max_power: float) -> None:
    def costs(row: Row) -> Any:
        return tuple(row[goal] for goal in GOALS)

    current = [row for row in rows if "seconds" in row and not row.get("stale")]
    for row in current:
        row["within_bounds"] = row["area_mm2"] <= max_area and row["watts"] <= max_power
    front = unbeaten(costs(row) for row in current if row["within_bounds"])
    for row in current:
        row["pareto"] = row["within_bounds"] and costs(row) in front
