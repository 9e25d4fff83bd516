"""Simulated cycles a second on dense passes of `demo` on `small`, in CPU time on one core.

Two pictures of different lengths are drawn, so that their difference leaves out the start-up.
"""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import reporting

ROOT = Path(__file__).parents[1]
_DISC = [sys.executable, "-c", "import sys; from disc_cli.main import main; sys.exit(main())"]
_PICTURE = "generate --backend rtl --method dense --guidance 1 --latents latent.npy --json figures.json"


def drawn(tree: Path, steps: int) -> tuple[int, float]:
    """Its cycles and CPU seconds, with the code in `tree`."""
    path = os.pathsep.join(str(tree / each) for each in ("sw", "hw", "sim", "synth"))
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
    with TemporaryDirectory() as folder:
        command = [*_DISC, *_PICTURE.split(), "--steps", str(steps)]
        environment = os.environ | {"PYTHONPATH": path}
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)
        cycles = json.loads(Path(folder, "figures.json").read_text())["cycles"]
    return cycles, resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before


def speed(tree: Path) -> dict[str, float]:
    _, short, long = (drawn(tree, steps) for steps in (1, 1, 5))  # the first builds the simulator
    return {"Cycles a second": round((long[0] - short[0]) / (long[1] - short[1]), -3)}


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--against", metavar="REVISION", help="also time that one")
    options = parser.parse_args()
    table = {"`small`": speed(ROOT)}
    if options.against:
        with TemporaryDirectory() as folder:
            archive = subprocess.check_output(["git", "archive", options.against], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
            table[f"`small` at {options.against}"] = speed(Path(folder))
    reporting.report(table, options)


if __name__ == "__main__":
    main()
