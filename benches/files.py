"""Times gk's loads beside NumPy's and pandas's, and measures the memory that they take.

    cargo build --release && python benches/files.py [ROW ...]

It needs NumPy and pandas. Each time is the least of several runs on a cached file, in which gk and its peer take turns.
Memory is how far a load raises the process's peak, over the array's size; the target is at most 1.2.
"""

import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from harness import command_line, peak_memory, verdict

# It is piped into the REPL, which then stays alive so that its peak can be read.
SCRIPT = """
struct Row { id: i64, x: f64, y: f64, count: i32, city: [u8; 12] }
struct Packed { flag: u8, x: f64, n: i32 }
fn size_of_element<T>(a: &[T; ..]) -> i64 { size_of::<T>() }
let warm = zeros::<u8>(1);
let start = clock();
let a = LOAD;
print("{} {}", clock() - start, size(a) * size_of_element(a));
"""
RANDOM = np.random.default_rng(1)


@dataclass(frozen=True)
class Row:
    title: str
    file: str
    write: Callable[[Path], object]
    load: str
    peer: str
    read: Callable[[Path], object]
    target: float | None


def matrix(dtype: str = "<f4") -> Any:
    return RANDOM.random((8192, 8192), np.float32).astype(dtype)


def packed_records() -> Any:
    return np.ones(10_000_000, [("flag", "u1"), ("x", "<f8"), ("n", "<i4")])


def records() -> Any:
    count = 1_000_000
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "x": RANDOM.normal(size=count),
            "y": np.round(1000 * RANDOM.random(count), 2),
            "count": RANDOM.integers(-500, 500, count),
            "city": RANDOM.choice(["Oslo", "Lima", "Cape Town", "Kraków", "Paris, TX"], count),
        }
    )


ROWS = {
    "npy": Row(
        "256 MiB of `f32`", "a.npy", lambda to: np.save(to, matrix()), "load::<f32, 2>({})", "NumPy", np.load, 0.8
    ),
    "big_endian": Row(
        "the same, big-endian",
        "a.npy",
        lambda to: np.save(to, matrix(">f4")),
        "load::<f32, 2>({})",
        "NumPy, then `astype`",
        lambda path: np.load(path).astype("<f4"),
        None,
    ),
    "fortran": Row(
        "the same, in Fortran order",
        "a.npy",
        lambda to: np.save(to, matrix().T),
        "load::<f32, 2>({})",
        "NumPy, then to C order",
        lambda path: np.ascontiguousarray(np.load(path)),
        None,
    ),
    "packed": Row(
        "10 million packed records",
        "a.npy",
        lambda to: np.save(to, packed_records()),
        "load::<Packed>({})",
        "NumPy, then aligned",
        lambda path: np.load(path).astype(np.dtype("u1, f8, i4", align=True)),
        None,
    ),
    "npz": Row(
        "256 MiB in an `.npz`",
        "a.npz",
        lambda to: np.savez(to, a=matrix()),
        'load::<f32, 2>({}, "a")',
        "NumPy",
        lambda path: np.load(path)["a"],
        0.8,
    ),
    "csv": Row(
        "CSV, a million records",
        "a.csv",
        lambda to: records().to_csv(to, index=False),
        "load::<Row>({})",
        "pandas",
        pd.read_csv,
        1,
    ),
    "csv_semicolons": Row(
        "the same, with `;` and decimal commas",
        "a.csv",
        lambda to: records().to_csv(to, index=False, sep=";", decimal=","),
        "load::<Row>({})",
        "pandas",
        lambda path: pd.read_csv(path, sep=";", decimal=","),
        1,
    ),
    "csv_matrix": Row(
        "CSV, 500 000 by 10 floats",
        "a.csv",
        lambda to: np.savetxt(to, RANDOM.random((500_000, 10)), "%.6f", ","),
        "load::<f64, 2>({})",
        "pandas",
        lambda path: pd.read_csv(path, header=None),
        1,
    ),
    "csv_integers": Row(
        "CSV, 500 000 by 20 small integers",
        "a.csv",
        lambda to: np.savetxt(to, RANDOM.integers(0, 256, (500_000, 20)), "%d", ","),
        "load::<i32, 2>({})",
        "pandas",
        lambda path: pd.read_csv(path, header=None),
        1,
    ),
}


def run_gk(gk: Path, load: str) -> tuple[float, int, int]:
    """The load's seconds, the array's bytes, and the process's peak in bytes."""
    with subprocess.Popen([gk, "--device", "cpu"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as repl:
        assert repl.stdin and repl.stdout
        print(SCRIPT.replace("LOAD", load), 'print("end");', file=repl.stdin, flush=True)
        seconds, size = repl.stdout.readline().split()
        peak = peak_memory(repl.pid)
        repl.communicate()
    return float(seconds), int(size), peak


def measure(gk: Path, row: Row, turns: int) -> str:
    own, other, memory = [], [], []
    *_, idle = run_gk(gk, "warm")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, row.file)
        row.write(path)
        for _ in range(turns):
            seconds, size, peak = run_gk(gk, row.load.format(f'"{path}"'))
            own.append(seconds)
            memory.append((peak - idle) / size)
            start = time.perf_counter()
            loaded = row.read(path)
            other.append(time.perf_counter() - start)
            del loaded
    ratio = min(other) / min(own)
    times = f"{1e3 * min(own):.0f} | {row.peer} {1e3 * min(other):.0f}"
    return f"| {row.title} | {times} | {ratio:.2f} | {verdict(ratio, row.target)} | {max(memory):.2f} |"


def main() -> None:
    parser = command_line(__doc__, ROWS)
    parser.add_argument("--turns", type=int, default=5, help="how often each side runs")
    arguments = parser.parse_args()
    print("| File | gk, ms | Peer, ms | Peer / gk | Target | Memory |\n|---|---|---|---|---|---|")
    for name in arguments.rows:
        print(measure(arguments.gk, ROWS[name], arguments.turns), flush=True)


if __name__ == "__main__":
    main()
