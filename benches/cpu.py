"""Times gk's `cpu` device beside its peers, and checks that their results agree.

    cargo build --release && python benches/cpu.py [ROW ...]

It needs NumPy and Numba, and for the tree sum PyOpenCL and PoCL; conda-forge has all four.
Each figure is the least of several runs, in which gk and its peer take turns.
"""

import math
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cpu_peers as peers
import numba
import numpy as np
from cpu_peers import Array, f32
from harness import TIMES_HEADER, command_line, output, peak_memory, show, show_scaling, workload

LAUNCHES = 100_000
PEER_SECONDS = 0.25
USUAL_SIZES = {"saxpy": 1 << 24, "stencil": 4096, "sum": 1 << 24, "sort": 1 << 24}

Run = Callable[[], object]
Data = dict[str, Array]


@dataclass(frozen=True)
class Row:
    """`prepare` takes the arrays that gk saved, checks gk's result against the peer's, and gives the run to time.

    `script` is a workload and its parameters, unless the row has one of its own name.
    """

    title: str
    peer: str
    target: float
    prepare: Callable[[Data], Run]
    script: tuple[str, ...] = ()


def checked(run: Run, result: Array, wanted: Array, tolerance: float = 0) -> Run:
    """`run` writes `result`."""
    run()
    np.testing.assert_allclose(wanted, result, rtol=tolerance, atol=tolerance)
    return run


def saxpy(data: Data) -> Run:
    y = data["first"]
    for _ in range(int(data["rounds"]) - 1):
        peers.saxpy(f32(2.5), data["x"], y)
    return checked(lambda: peers.saxpy(f32(2.5), data["x"], y), y, data["result"])


def filling(peer: Callable[..., None], *inputs: str) -> Callable[[Data], Run]:
    """For a peer that takes these of the saved arrays, and then the one that it fills."""

    def prepare(data: Data) -> Run:
        result = np.zeros_like(data["result"])
        return checked(partial(peer, *(data[name] for name in inputs), result), result, data["result"])

    return prepare


def particles(data: Data) -> Run:
    new = np.zeros_like(data["result"])
    return checked(
        partial(peers.advance, f32(0.125), data["old"].reshape(-1, 7), new.reshape(-1, 7)), new, data["result"]
    )


def unaligned(data: Data) -> Run:
    z = np.zeros_like(data["result"])
    return checked(partial(peers.blend, data["x"][1:], data["y"][2:], z[3:]), z, data["result"])


def black_scholes(data: Data) -> Run:
    call = np.zeros_like(data["result"])
    inputs = data["spot"], data["strike"], data["years"]
    return checked(lambda: peers.price(*inputs, f32(0.02), f32(0.3), call), call, data["result"], 1e-4)


def total(data: Data) -> Run:
    exact = data["x"].sum(dtype=np.float64)
    np.testing.assert_allclose(data["result"], exact, rtol=1e-6)
    # Numba adds each thread's share in one chain, which loses digits.
    np.testing.assert_allclose(peers.total(data["x"]), exact, rtol=1e-2)
    return lambda: peers.total(data["x"])


def matmul(data: Data) -> Run:
    c = np.zeros_like(data["result"])
    tolerance = 50 * float(np.finfo(c.dtype).eps)
    return checked(lambda: np.matmul(data["a"], data["b"], out=c), c, data["result"], tolerance)


def returning(run: Run, data: Data) -> Run:
    np.testing.assert_array_equal(data["result"], run())
    return run


def host_sin(data: Data) -> Run:
    run = partial(peers.sum_of_sines, 1_000_000)
    np.testing.assert_allclose(data["result"], run(), rtol=1e-12)
    return run


def host_elements(data: Data) -> Run:
    """Lists are the fastest thing for CPython to index."""
    return returning(partial(peers.running_mean, data["x"].tolist(), [0.0] * len(data["x"])), data)


def launch(data: Data) -> Run:
    y = np.zeros_like(data["result"])

    def run() -> None:
        for _ in range(LAUNCHES):
            peers.bump(y)

    return checked(run, y, data["result"] / data["rounds"])


ROWS = {
    "saxpy": Row("saxpy, 2^24 f32", "Numba", 0.8, saxpy),
    "stencil": Row("5-point stencil, 4096² f32", "Numba", 0.75, filling(peers.smooth, "a")),
    "mandelbrot": Row("mandelbrot, 1024², 256 steps", "Numba", 5, filling(partial(peers.mandelbrot, 256))),
    "nbody": Row("n-body, 4096, all pairs", "Numba", 3, filling(peers.pull, "position", "mass")),
    "black_scholes": Row("Black-Scholes, 2^22 f32", "Numba", 1.4, black_scholes),
    "stencil_3d": Row("7-point stencil, 255³ f32", "Numba", 0.75, filling(peers.smooth_3d, "a")),
    "particles": Row("2^21 structs of 28 bytes", "Numba", 0.75, particles),
    "unaligned": Row("unaligned slices, 2^23 + 3 f64", "Numba", 0.75, unaligned),
    "gather": Row("gather, 2^23 from 2^16 f32", "Numba", 0.75, filling(peers.look_up, "table", "index")),
    "collatz": Row("Collatz steps, 2^18 i64", "Numba", 0.75, filling(peers.collatz)),
    "row_sums": Row("sums of rows, 2^16 × 250 f32", "Numba", 0.75, filling(peers.row_sums, "a")),
    "short_axis": Row("a short last axis, 2^22 × 3 f32", "Numba", 0.75, filling(peers.tint, "gain", "a")),
    "sum": Row("`sum`, 2^24 f32", "Numba", 5, total),
    "bincount": Row(
        "`bincount`, 2^24 u8",
        "Numba",
        0.45,
        lambda data: returning(lambda: peers.bincount(data["x"], numba.get_num_threads()), data),
    ),
    "tree_sum": Row("tree sum, 2^24 f32", "PoCL", 5, lambda data: returning(peers.tree_sum(data["x"]), data)),
    "sort": Row("`sort`, 2^24 i32", "NumPy", 1, lambda data: returning(lambda: np.sort(data["x"]), data)),
    "stable_sort": Row(
        "the same",
        "NumPy, stable",
        1,
        lambda data: returning(lambda: np.sort(data["x"], kind="stable"), data),
        ("sort",),
    ),
    "matmul_f32": Row("`matmul`, 1024³ f32", "NumPy", 0.7, matmul, ("cpu_matmul",)),
    "matmul_f64": Row("`matmul`, 1024³ f64", "NumPy", 0.7, matmul, ("cpu_matmul", "double=true")),
    "matvec": Row("matrix × vector, 4096² f32", "NumPy", 0.7, matmul, ("cpu_matmul", "n=4096", "vector=true")),
    "host_loop": Row(
        "host loop, 2 million rounds", "CPython", 2, lambda data: returning(lambda: peers.churn(2_000_000), data)
    ),
    "host_sin": Row("host loop of `sin`, 1 million", "CPython", 4, host_sin),
    "host_elements": Row("host loop over 1 million elements", "CPython", 8, host_elements),
    "host_recursion": Row(
        "host recursion, Fibonacci of 28", "CPython", 0.7, lambda data: returning(lambda: peers.fibonacci(28), data)
    ),
    "launch": Row("100 000 small launches", "Numba", 1, launch),
}


def run_gk(gk: Path, name: str, *params: str) -> str:
    return output(gk, "run", "--device", "cpu", workload(name), *params)


def least_seconds(run: Run) -> float:
    best, deadline = math.inf, time.perf_counter() + PEER_SECONDS
    while (start := time.perf_counter()) < deadline:
        run()
        best = min(best, time.perf_counter() - start)
    return best


def measure(gk: Path, name: str, turns: int) -> tuple[float, float]:
    """The best times of gk and of its peer."""
    rounds, script = 2, ROWS[name].script or (name,)
    with tempfile.TemporaryDirectory() as folder:
        run_gk(gk, *script, f"out={folder}", f"rounds={rounds}")
        data = {path.stem: np.load(path) for path in Path(folder).iterdir()}
    peer = ROWS[name].prepare(data | {"rounds": np.array(rounds)})
    times = [(min(map(float, run_gk(gk, *script).split())), least_seconds(peer)) for _ in range(turns)]
    return min(own for own, _ in times), min(other for _, other in times)


def measure_first_result(gk: Path, turns: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder, "first_result.py")
        script.write_text(peers.FIRST_RESULT)
        runs: list[Callable[[], str]] = [lambda: run_gk(gk, "first_result"), lambda: output(sys.executable, script)]
        np.testing.assert_array_equal([float(run()) for run in runs], 1998)
        times = [[least_seconds(run) for run in runs] for _ in range(turns)]
    return min(own for own, _ in times), min(other for _, other in times)


def show_cost_of_checks(gk: Path, turns: int) -> None:
    for title, name, size, target in [("stencil", "stencil", 4096, 0.97), ("CSR product", "csr", 1 << 18, 0.87)]:
        flags: list[list[str]] = [[], ["--unchecked"]]
        times = [[min(map(float, run_gk(gk, name, f"n={size}", *own).split())) for own in flags] for _ in range(turns)]
        checked, unchecked = map(min, zip(*times, strict=True))
        show(f"{title}, with checks", checked, "`--unchecked`", unchecked, target)


def time_and_peak(gk: Path, name: str, size: int) -> tuple[float, int]:
    """The peak is of the process's resident memory. `ru_maxrss` will not do, since it starts from the parent's."""
    command: list[str | Path] = [gk, "run", "--device", "cpu", workload(name), f"n={size}"]
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while process.poll() is None:
            peak = max(peak, peak_memory(process.pid))
            time.sleep(0.002)
        return min(map(float, process.communicate()[0].split())), peak


def show_row(gk: Path, name: str, turns: int) -> None:
    row = ROWS[name]
    try:
        own, other = measure(gk, name, turns)
        show(row.title, own, row.peer, other, row.target)
    except ImportError as missing:
        print(f"| {row.title} | | skipped: {missing} | | {row.target} |")


def main() -> None:
    parser = command_line(__doc__, [*ROWS, "checks", "first_result", "scaling"])
    parser.add_argument("--turns", type=int, default=5, help="how often each side runs")
    arguments = parser.parse_args()
    gk, turns = arguments.gk, arguments.turns
    print(TIMES_HEADER)
    for name in arguments.rows:
        if name == "checks":
            show_cost_of_checks(gk, turns)
        elif name == "first_result":
            own, other = measure_first_result(gk, turns)
            show("process start to first result", own, "Numba, cached", other, 25)
        elif name == "scaling":
            show_scaling(USUAL_SIZES, partial(time_and_peak, gk))
        else:
            show_row(gk, name, turns)


if __name__ == "__main__":
    main()
