"""Times transfers between two PEs from a gk script, beside the same MPI calls from C.

    cargo build --release && python benches/regions.py

It uses the `mpicc` and `mpiexec` on the PATH. Each figure is the least of several runs, in which gk and C take turns.
"""

import math
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from harness import BENCHES, command_line, output

TURNS = 9
LARGE_BYTES = 4 << 20
LEAST_RATIO = 0.9
MOST_EXTRA_MICROSECONDS = 1.0


def record(command: list[str | Path], least: dict[str, float]) -> None:
    for name, seconds in map(str.split, output("mpiexec", "-n", "2", *command).splitlines()):
        least[name] = min(least[name], float(seconds))


def main() -> int:
    binary = command_line(__doc__).parse_args().gk
    gk: dict[str, float] = defaultdict(lambda: math.inf)
    c: dict[str, float] = defaultdict(lambda: math.inf)
    with tempfile.TemporaryDirectory() as folder:
        peer = Path(folder) / "regions"
        subprocess.run(["mpicc", "-O2", BENCHES / "regions.c", "-o", peer], check=True)
        for _ in range(TURNS):
            record([binary, "run", BENCHES / "regions.gk", "--device", "cpu"], gk)
            record([peer], c)

    print("| Call | gk | C | gk beside C |\n|---|---|---|---|")
    for title, name in ("4 MiB put", "large_put"), ("4 MiB get", "large_get"):
        own, other = (LARGE_BYTES / times[name] / 1e9 for times in (gk, c))
        print(f"| {title} | {own:.1f} GB/s | {other:.1f} GB/s | {own / other:.2f} × |")
    for title, name in ("8-byte put", "small_put"), ("`fetch_add`", "fetch_add"):
        own, other = (times[name] * 1e6 for times in (gk, c))
        print(f"| {title} | {own:.2f} µs | {other:.2f} µs | {own - other:+.2f} µs |")
    keeps_up = all(c[name] / gk[name] >= LEAST_RATIO for name in ("large_put", "large_get"))
    return 0 if keeps_up and (gk["small_put"] - c["small_put"]) * 1e6 <= MOST_EXTRA_MICROSECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
