"""Times gk's array functions on the CPU beside NumPy's.

    cargo build --release && python benches/arrays.py [ROW ...]

Each time is the least of several runs, in which gk and NumPy take turns.
"""

import subprocess
import tempfile
import timeit
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import TIMES_HEADER, command_line, show

TURNS = 3
RUNS = 5
SCRIPT = """
let x = load::<{element}, {rank}>("x.npy");
let y = copy(x);
let mut least = INF;
for _ in 0..={runs} {{
    let start = clock();
    _ = {expression};
    least = min(least, clock() - start);
}}
print(least);
"""
ELEMENTS = {"f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}


@dataclass(frozen=True)
class Row:
    expression: str
    peer: str
    element: str
    shape: list[int]
    target: float


ROWS = {
    "sum_columns": Row("sum(x, axis = 0)", "x.sum(0)", "f32", [4000, 4000], 1.0),
    "sum_rows": Row("sum(x, axis = 1)", "x.sum(1)", "f32", [4000, 4000], 1.0),
    "sum_tall": Row("sum(x, axis = 0)", "x.sum(0)", "f32", [4_000_000, 3], 1.0),
    "sum_short": Row("sum(x, axis = 1)", "x.sum(1)", "f32", [4_000_000, 3], 1.0),
    "centre": Row("x - mean(x, axis = 0)", "x - x.mean(0)", "f32", [4000, 4000], 1.0),
    "mask": Row("x[x > 0.5]", "x[x > 0.5]", "f32", [16_000_000], 1.0),
    "fused": Row("sum(x * y)", "(x * y).sum()", "f32", [16_000_000], 1.5),
    "permute": Row("copy(permute(x, [2, 0, 1]))", "x.transpose(2, 0, 1).copy()", "f32", [250, 250, 250], 0.9),
    "sort": Row("sort(x, axis = 1)", "np.sort(x, 1)", "f32", [4000, 1000], 0.5),
    "fft": Row("fft(x)", "np.fft.fft(x)", "c128", [1024, 1024], 0.7),
    "fft2": Row("fft2(x)", "np.fft.fft2(x)", "c128", [1024, 1024], 0.7),
    "fft_smooth": Row("fft(x)", "np.fft.fft(x)", "c128", [1024, 1000], 0.4),
    "fft_prime": Row("fft(x)", "np.fft.fft(x)", "c128", [1024, 1009], 0.4),
    "solve": Row("solve(x, y[0])", "np.linalg.solve(x, y[0])", "f64", [1500, 1500], 0.3),
}


def measure(gk: Path, row: Row, folder: Path) -> None:
    x = np.random.default_rng(1).random(row.shape).astype(ELEMENTS[row.element])
    np.save(folder / "x.npy", x)
    script = SCRIPT.format(element=row.element, rank=x.ndim, runs=RUNS, expression=row.expression)
    (folder / "row.gk").write_text(script)
    own, other = [], []
    for _ in range(TURNS):
        own.append(float(subprocess.check_output([gk.resolve(), "run", "row.gk", "--device", "cpu"], cwd=folder)))
        other += timeit.repeat(row.peer, globals={"np": np, "x": x, "y": x.copy()}, number=1, repeat=RUNS)
    show(f"`{row.expression}`, {row.element} {row.shape}", min(own), "NumPy", min(other), row.target)


def main() -> None:
    options = command_line(__doc__, ROWS).parse_args()
    print(TIMES_HEADER)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.rows:
            measure(options.gk, ROWS[name], Path(folder))


if __name__ == "__main__":
    main()
