"""Times gk's `cuda` device beside its peers, and checks that their results agree.

    cargo build --release --bins --example launch_costs && python benches/gpu.py [ROW ...]

It needs PyTorch and CuPy. Each time is the median wall clock around a synchronise, after a warm-up. gk's inputs and
result reach the peer through files, so both work on the same data, and the results are compared at full size. The
library's rows check themselves, in library.gk, and their peers draw random data of their own.
"""

import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import gpu_peers as peers
import numpy as np
import torch
from gpu_peers import Data, Runs
from harness import BENCHES, TIMES_HEADER, command_line, output, show, show_scaling, workload

ROUNDS = 25
WARM_UP = 4


@dataclass(frozen=True)
class Row:
    title: str
    size: int
    prepare: Callable[[Data], Runs]
    #: For each peer, the least that its time over gk's should be.
    targets: dict[str, float]
    #: Whether the peer fuses by default, so that gk is also timed with `#[fast]`.
    fuses: bool = False
    tolerance: float = 1e-5
    #: For a peer that does other work than gk, the right result.
    reference: Callable[[Data], torch.Tensor] | None = None


def against_cuda_c(title: str, size: int, prepare: Callable[[Data], Runs], target: float, tolerance: float) -> Row:
    return Row(title, size, prepare, {"CUDA C": target, "CUDA C, fast math": 0}, True, tolerance)


ROWS = {
    "saxpy": Row("saxpy, 2^28 f32", 1 << 28, peers.saxpy, {"PyTorch": 1.0}),
    "stencil": Row("5-point stencil, 16384² f32", 16384, peers.stencil, {"a copy": 0.8}, reference=peers.smoothed),
    "convolution": against_cuda_c("7×7 convolution, 8192² f32, `const` weights", 8192, peers.convolution, 1.0, 1e-5),
    "convolution_generic": against_cuda_c("the same, nothing `const`", 8192, peers.convolution_generic, 0, 1e-5),
    "naive_matmul": against_cuda_c("naive matmul, 2048² f32", 2048, peers.naive_matmul, 0.95, 1e-5),
    "mandelbrot": against_cuda_c("mandelbrot, 8192², 256 steps", 8192, peers.mandelbrot, 0.95, 2e-2),
    "nbody": against_cuda_c("n-body, 131072, all pairs", 1 << 17, peers.nbody, 0.95, 1e-3),
    "black_scholes": against_cuda_c("Black-Scholes, 2^26 f32", 1 << 26, peers.black_scholes, 0.95, 1e-4),
    "csr": against_cuda_c("CSR product, 2^22 rows of 16", 1 << 22, peers.csr, 0.87, 1e-5),
    "stencil_3d": Row("7-point stencil, 601³ f32", 601, peers.stencil_3d, {"CUDA C": 0.95}),
    "particles": Row("2^25 structs of 28 bytes", 1 << 25, peers.particles, {"CUDA C": 0.95}),
    "unaligned": Row("unaligned slices, 2^27 + 3 f64", (1 << 27) + 3, peers.unaligned, {"CUDA C": 0.95}),
    "gather": Row("gather, 2^27 from 2^16 f32", 1 << 27, peers.gather, {"CUDA C": 0.87}),
    "collatz": Row("Collatz steps, 2^24 i64", 1 << 24, peers.collatz, {"CUDA C": 0.95}),
    "row_sums": Row("sums of rows, 2^20 × 250 f32", 1 << 20, peers.row_sums, {"CUDA C": 0.95}),
    "short_axis": Row("a short last axis, 2^26 × 3 f32", 1 << 26, peers.short_axis, {"CUDA C": 0.95}),
    "fused": Row("`2.0 * x + sin(y) * z`, 2^28 f32", 1 << 28, peers.fused, {"PyTorch": 2, "torch.compile": 0.9}),
    "transpose": Row("transpose, 16384² f32, 32×32 tiles", 16384, peers.transpose, {"PyTorch": 2.6}),
    "transpose_example": Row("the same, 64×64 tiles", 16384, peers.transpose, {"PyTorch": 2.6}),
    "softmax": Row("softmax, 16384 × 4096 f32, three passes", 16384, peers.softmax, {"PyTorch": 1.1}, True),
    "softmax_example": Row("the same, rows in registers", 16384, peers.softmax, {"PyTorch": 1.1}),
}

LIBRARY = {
    "sum": ("`sum`, 2^28 f32", "PyTorch", 0.97),
    "cumsum": ("`cumsum`, 2^28 f32", "PyTorch", 0.95),
    "filter": ("`filter`, 2^28 f32, half kept", "PyTorch", 2.2),
    "bincount": ("`bincount`, 2^28 u8", "PyTorch", 8),
    "sort": ("`sort`, 2^26 i32", "CuPy", 0.75),
    "matmul": ("`matmul`, 4096² f32", "cuBLAS", 0.8),
    "transpose": ("`transpose`, 16384² f32", "PyTorch", 2.6),
}

USUAL_SIZES = {"saxpy": 1 << 28, "stencil": 16384, "sum": 1 << 28, "sort": 1 << 26}


def median_seconds(run: Callable[[], object], rounds: int = ROUNDS, warm_up: int = WARM_UP) -> float:
    times = []
    for _ in range(rounds):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def require_close(found: torch.Tensor, wanted: torch.Tensor, tolerance: float) -> None:
    error = float((found.float() - wanted.float()).norm() / wanted.float().norm())
    if not error <= tolerance:
        sys.exit(f"the results differ by {error} of their norm")


@dataclass
class Bench:
    gk: Path
    #: In memory where possible, since whole arrays pass through it.
    scratch: Path

    def run(self, script: Path, *params: str) -> str:
        return output(self.gk, "run", "--device", "cuda", script, *params)

    def timed(self, script: Path, *params: str) -> float:
        return statistics.median(map(float, self.run(script, f"rounds={ROUNDS}", *params).split()[WARM_UP:]))

    def timed_with_data(self, script: Path, size: int, *wanted: str) -> tuple[float, Data]:
        """The median time, and the saved arrays: those that are `wanted`, or else all."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            seconds = self.timed(script, f"n={size}", f"out={folder}")
            files = [path for path in Path(folder).iterdir() if not wanted or path.stem in wanted]
            return seconds, {path.stem: torch.from_numpy(np.load(path)).cuda() for path in files}

    def kernel_row(self, name: str) -> None:
        row, script = ROWS[name], workload(name)
        strict, data = self.timed_with_data(script, row.size)
        runs, times = row.prepare(data), dict[str, float]()
        for label, run in runs.items():
            peer = label.split(":")[0]
            times[peer] = min(median_seconds(run), times.get(peer, float("inf")))
        # saxpy works in place, and so has now had as many rounds as gk.
        wanted = row.reference(data) if row.reference else data.get("first", None)
        wanted = next(iter(runs.values()))() if wanted is None else wanted
        require_close(data["result"], wanted, row.tolerance)
        peer, target = next(iter(row.targets.items()))
        if not row.fuses:
            for peer, target in row.targets.items():
                show(row.title, strict, peer, times[peer], target)
            return
        fast_script = self.scratch / script.name
        fast_script.write_text(re.sub(r"^kernel ", "#[fast]\nkernel ", script.read_text(), flags=re.MULTILINE))
        fast, fast_data = self.timed_with_data(fast_script, row.size, "result")
        require_close(fast_data["result"], wanted, row.tolerance)
        show(f"{row.title}: strict", strict, peer, times[peer], 0)
        for peer, target in row.targets.items():
            show("with `#[fast]`", fast, peer, times[peer], target)

    def library_row(self, name: str) -> None:
        title, peer, target = LIBRARY[name]
        own = float(self.run(BENCHES / "library.gk", f"row={name}").split()[1]) / 1e3
        show(title, own, peer, median_seconds(peers.library(name)), target)

    def check_rows(self) -> None:
        for name, most in [("stencil", 1.03), ("naive_matmul", 1.03), ("csr", 1.15)]:
            script, size = workload(name), f"n={ROWS[name].size}"
            checked, unchecked = self.timed(script, size), self.timed(script, size, "--unchecked")
            show(f"{ROWS[name].title}, with checks", checked, "`--unchecked`", unchecked, round(1 / most, 2))

    def lending_row(self, own: float) -> None:
        host = torch.rand(1 << 28)
        show("lending 1 GiB from Rust", own, "PyTorch's copy", median_seconds(host.cuda, 5, 1), 1)

    def latency_rows(self) -> None:
        lines = output(self.gk.parent / "examples/launch_costs").splitlines()
        bare = {name: float(seconds) for name, seconds in map(str.split, lines)}
        cudarc = min(bare["cudarc_default_stream"], bare["cudarc_own_stream"])
        show("one launch, from a script's loop", bare["gk_script"], "bare cudarc", cudarc, 0.85)
        show("one launch, from Rust", bare["gk_rust"], "bare cudarc", cudarc, 0.85)
        self.lending_row(bare["gk_lend"])
        with tempfile.TemporaryDirectory() as empty:
            no_caches = ["env", f"GK_CACHE={empty}", "CUDA_CACHE_DISABLE=1"]
            command: list[str | Path] = [*no_caches, self.gk, "run", "--device", "cuda"]
            variant = statistics.median(map(float, output(*command, workload("variant")).split()[1:]))
        show("a new variant of a small kernel", variant, "bare NVRTC and load", bare["nvrtc_and_load"], 0.7)
        own = median_seconds(lambda: self.run(workload("first_result")), 4, 1)
        other = median_seconds(lambda: output(sys.executable, "-c", peers.FIRST_RESULT), 4, 1)
        show("process start to first result, cache warm", own, "CuPy", other, 3)

    def time_and_peak(self, name: str, size: int) -> tuple[float, int]:
        """The peak is of the GPU's memory in use, as the driver tells it while gk runs."""
        with ThreadPoolExecutor(1) as pool:
            run, peak = pool.submit(self.timed, workload(name), f"n={size}"), 0
            while not run.done():
                free, total = torch.cuda.mem_get_info()
                peak = max(peak, total - free)
                time.sleep(0.001)
        return self.timed(workload(name), f"n={size}"), peak


def main() -> None:
    parser = command_line(__doc__, [*ROWS, *(f"library_{name}" for name in LIBRARY), "checks", "latency", "scaling"])
    parser.add_argument("--scratch", type=Path, help="a folder with 5 GiB free, best in memory")
    arguments = parser.parse_args()
    print(torch.cuda.get_device_name(), TIMES_HEADER, sep="\n")
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        bench = Bench(arguments.gk.resolve(), Path(scratch))
        for name in arguments.rows:
            if name in ROWS:
                bench.kernel_row(name)
            elif name == "checks":
                bench.check_rows()
            elif name == "latency":
                bench.latency_rows()
            elif name == "scaling":
                show_scaling(USUAL_SIZES, bench.time_and_peak)
            else:
                bench.library_row(name.removeprefix("library_"))
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
