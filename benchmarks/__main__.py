"""`python -m benchmarks [suite ...]` checks agreement with each peer, and then times both.

It prints each suite's table, and writes it to `results/`.
"""

import os
import sys
from importlib import import_module
from pathlib import Path

for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{library}_NUM_THREADS"] = "1"  # read when NumPy loads
os.environ["JAX_ENABLE_X64"] = "1"

from benchmarks.timing import HEADER, use_one_cpu  # noqa: E402

from rootn._native import LEVEL  # noqa: E402

if __name__ == "__main__":
    use_one_cpu()
    suites = sorted(path.stem for path in Path(__file__).parent.glob("suites/*.py"))
    for suite in sys.argv[1:] or suites:
        lines = [f"# {suite} ({LEVEL})\n\n{HEADER}"]
        print(f"\n{lines[0]}")
        for row in import_module(f"benchmarks.suites.{suite}").generate_rows():
            print(row, flush=True)
            lines.append(str(row))
        (Path(__file__).parent / "results" / f"{suite}.md").write_text(
            "\n".join([*lines, ""]), "utf-8"
        )
