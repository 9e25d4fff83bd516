import os
from pathlib import Path

# Set before NumPy and torch load: the tests run in parallel already.
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

os.environ.setdefault("DISC_SIM_RESULTS", str(Path(__file__).parents[1] / "build" / "sim"))
