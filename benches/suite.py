"""Times gk beside twins in C with OpenMP or in CUDA C, on workloads that it was not tuned on.

    cargo build --release && python benches/suite.py [--device cpu|cuda] [ROW ...]

The workloads are after PolyBench, Rodinia and Parboil, and on images and hashes. It needs NumPy, and gcc or nvcc.
A row is `run` of suite/gk/NAME.gk against `twin_NAME`, on the same seeded arrays. Each time is the least wall clock, host
loop and final wait included, of warm runs that take turns. Arrays are put back between runs, untimed.
"""

import ctypes
import math
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from harness import BENCHES, command_line
from numpy.typing import NDArray

Array = NDArray[Any]
Random = np.random.Generator
SUITE = BENCHES / "suite"
TURN_SECONDS = 0.08
#: Long enough for the other side's threads to stop spinning.
REST_SECONDS = 0.02


def floats(random: Random, *shape: int) -> Array:
    return random.random(shape, np.float32)


def integers(random: Random, low: int, high: int, *shape: int) -> Array:
    return random.integers(low, high, shape, np.int32)


def octets(random: Random, *shape: int) -> Array:
    return np.frombuffer(random.bytes(math.prod(shape)), "u1").reshape(shape)


def zeros(*shape: int, of: str = "f4") -> Array:
    return np.zeros(shape, of)


def graph(random: Random, n: int) -> list[Array]:
    first = np.concatenate([[0], np.cumsum(integers(random, 2, 11, n))]).astype("i4")
    start = (np.arange(n) == 0).astype("u1")
    return [first, integers(random, 0, n, first[-1]), start.astype("i4") - 1, start, start, zeros(n, of="u1")]


def lattice(random: Random, d: int, h: int, w: int, _steps: int) -> list[Array]:
    flags = (floats(random, d, h, w) < 0.1).astype("u1")
    flags[-2] = 2
    weights = np.array([1 / 3] + [1 / 18] * 6 + [1 / 36] * 12, "f4")[:, None, None, None]
    f = weights * (1 + 0.01 * floats(random, 19, d, h, w))
    return [flags, f, f]


def sequences(random: Random, n: int) -> list[Array]:
    score = zeros(n + 1, n + 1, of="i4")
    score[0] = score[:, 0] = -2 * np.arange(n + 1)
    return [octets(random, n) % 4, octets(random, n) % 4, score]


def neighbours(random: Random, n: int, most: int) -> list[Array]:
    near = (np.arange(n, dtype="i4") + integers(random, -500, 500, most, n)) % n
    return [floats(random, n, 4), near, zeros(n, 4)]


@dataclass(frozen=True)
class Row:
    cpu: tuple[int, ...]
    cuda: tuple[int, ...]
    #: For each array: i is read, o is written and compared, s is scratch. A last t passes the last size as the steps.
    roles: str
    arrays: Callable[..., list[Array]]
    #: The greatest difference over the greatest magnitude, where sums are reordered or `sin` is used.
    tolerance: float = 0


ROWS = {
    "gemm": Row(
        (1000, 1100, 1200),
        (2000, 2300, 2600),
        "iio",
        lambda r, m, n, k: [floats(r, m, k), floats(r, k, n), floats(r, m, n)],
    ),
    "atax": Row(
        (3800, 4200), (4096, 4096), "iios", lambda r, m, n: [floats(r, m, n), floats(r, n), zeros(n), zeros(m)], 1e-4
    ),
    "covariance": Row((1400, 1200), (2048, 2048), "oos", lambda r, n, m: [floats(r, n, m), zeros(m, m), zeros(m)]),
    "jacobi2d": Row((250, 1000), (1024, 1000), "oot", lambda r, n, _: [floats(r, n, n), floats(r, n, n)]),
    "lu": Row((1200,), (2048,), "o", lambda r, n: [floats(r, n, n) + n * np.eye(n, dtype="f4")]),
    "hotspot": Row(
        (512, 200), (1024, 1000), "iost", lambda r, n, _: [floats(r, n, n), 320 + 20 * floats(r, n, n), zeros(n, n)]
    ),
    "bfs": Row((1_000_000,), (1_000_000,), "iiosss", graph),
    "pathfinder": Row(
        (200, 100_000),
        (200, 400_000),
        "ios",
        lambda r, h, w: [integers(r, 0, 10, h, w), integers(r, 0, 10, w), zeros(w, of="i4")],
    ),
    "lbm": Row((50, 60, 120, 10), (150, 120, 120, 20), "iost", lattice),
    "mriq": Row(
        (16384, 1024),
        (262_144, 2048),
        "iio",
        lambda r, n, m: [32 * floats(r, 4, m) - 16, floats(r, 3, n) - 0.5, zeros(2, n)],
        1e-4,
    ),
    "sad": Row(
        (72, 88),
        (180, 320),
        "iio",
        lambda r, h, w: [octets(r, 4 * h, 4 * w), octets(r, 4 * h + 32, 4 * w + 32), zeros(h, w, 33, 33, of="u2")],
    ),
    "median": Row((2160, 3840), (8640, 15360), "io", lambda r, h, w: [octets(r, h, w), zeros(h, w, of="u1")]),
    "sha256": Row((1 << 19,), (1 << 22,), "io", lambda r, n: [octets(r, n, 64).view("u4"), zeros(n, 8, of="u4")]),
    "axpy_f16": Row(
        (1 << 23,),
        (1 << 26,),
        "iio",
        lambda r, n: [floats(r, n).astype("f2"), floats(r, n).astype("f2"), zeros(n, of="f2")],
    ),
}
#: These have a mean of their own.
FURTHER_ROWS = {
    "alignment": Row((3000,), (4096,), "iio", sequences),
    "bitonic": Row((1 << 20,), (1 << 24,), "o", lambda r, n: [integers(r, 0, 1 << 30, n)]),
    "deposit": Row(
        (1 << 22, 256), (1 << 25, 1024), "io", lambda r, n, w: [0.999 * floats(r, n, 2), zeros(w, w, of="i4")]
    ),
    "floyd": Row((600,), (2048,), "o", lambda r, n: [integers(r, 1, 1000, n, n)]),
    "forces": Row((100_000, 48), (1 << 21, 48), "iio", neighbours),
    "resize": Row(
        (720, 1280, 2160, 3840),
        (2160, 3840, 8640, 15360),
        "io",
        lambda r, h, w, rows, columns: [octets(r, h, w, 3), zeros(rows, columns, 3, of="u1")],
    ),
}


@dataclass(frozen=True)
class Job:
    name: str
    roles: str
    sizes: tuple[int, ...]
    arrays: list[Array]


class Gk:
    """A REPL that holds the arrays, and waits while the twin runs."""

    def __init__(self, repl: "subprocess.Popen[str]", folder: Path, job: Job) -> None:
        self.repl, self.folder, self.reset, arguments = repl, folder, "", []
        self.ask(f'use "{SUITE / "gk" / job.name}.gk";')
        for number, (array, role) in enumerate(zip(job.arrays, job.roles, strict=False)):
            np.save(folder / "in.npy", array)
            self.ask(f'let a{number} = load::<{array.dtype.kind}{8 * array.itemsize}, {array.ndim}>("in.npy");')
            if role != "i":
                self.ask(f"let mut b{number} = copy(a{number});")
                self.reset += f"b{number}[..] = a{number}; "
            arguments.append(f"a{number}" if role == "i" else f"&mut b{number}")
        self.call = f"run({', '.join(arguments + [str(job.sizes[-1])] * job.roles.endswith('t'))});"
        self.ask(self.reset)
        self.compiling = self.ask(f":time {{ {self.reset}{self.call} }}").removeprefix("compile").split(",")[0].strip()

    def ask(self, line: str) -> str:
        assert self.repl.stdout is not None
        print(line, 'print("@done");', sep="\n", file=self.repl.stdin, flush=True)
        said = ""
        while (more := self.repl.stdout.readline()) not in ("@done\n", ""):
            said += more
        if not more or re.search(r"^(error|fault)", said, re.MULTILINE):
            raise SystemExit(f"gk says: {said}")
        return said

    def run(self) -> float:
        return float(self.ask(f"{{ {self.reset}let start = clock(); {self.call} print(clock() - start); }}"))

    def result(self, number: int) -> Array:
        self.ask(f'save("out.npy", b{number});')
        result: Array = np.load(self.folder / "out.npy")
        return result


class Twin:
    def __init__(self, library: Path, job: Job) -> None:
        self.library, self.job = ctypes.CDLL(str(library)), job
        self.library.allocate.restype, self.library.allocate.argtypes = ctypes.c_void_p, [ctypes.c_size_t]
        self.library.move.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t]
        self.library.finish.restype = ctypes.c_char_p
        self.live = [self.upload(array) for array in job.arrays]
        places = zip(self.live, job.arrays, job.roles, strict=False)
        self.resets = [(place, self.upload(array), array.nbytes) for place, array, role in places if role != "i"]
        self.run()

    def upload(self, array: Array) -> int:
        place: int = self.library.allocate(array.nbytes)
        self.library.move(place, array.ctypes.data, array.nbytes)
        self.finish()
        return place

    def finish(self) -> None:
        if error := self.library.finish():
            raise SystemExit(f"the twin says: {error.decode()}")

    def run(self) -> float:
        twin, sizes = getattr(self.library, f"twin_{self.job.name}"), self.job.sizes
        arguments = (ctypes.c_void_p * len(self.live))(*self.live), (ctypes.c_int * len(sizes))(*sizes)
        for reset in self.resets:
            self.library.move(*reset)
        self.finish()
        start = time.perf_counter()
        twin(*arguments)
        self.finish()
        return time.perf_counter() - start

    def result(self, number: int) -> Array:
        out = np.empty_like(self.job.arrays[number])
        self.library.move(out.ctypes.data, self.live[number], out.nbytes)
        self.finish()
        return out


def agree(ours: Array, theirs: Array, before: Array, tolerance: float) -> bool:
    if not np.isfinite(ours).all() or np.array_equal(ours, before):
        return False
    if tolerance == 0:
        return np.array_equal(ours.view("u1"), theirs.view("u1"))
    return bool(np.abs(ours.astype("f8") - theirs).max() <= tolerance * np.abs(theirs).max())


def least_in_a_turn(run: Callable[[], float]) -> float:
    time.sleep(REST_SECONDS)
    start, least = time.perf_counter(), run()
    while time.perf_counter() - start < TURN_SECONDS:
        least = min(least, run())
    return least


def measure(gk: Path, device: str, library: Path, name: str, turns: int) -> float:
    row = (ROWS | FURTHER_ROWS)[name]
    sizes = row.cuda if device == "cuda" else row.cpu
    job = Job(name, row.roles, sizes, [np.ascontiguousarray(it) for it in row.arrays(np.random.default_rng(1), *sizes)])
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        repl = subprocess.Popen(
            [gk, "--device", device],
            env=os.environ | {"GK_CACHE": "off"},
            cwd=folder,
            text=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        ours, theirs = Gk(stack.enter_context(repl), folder, job), Twin(library, job)
        times = [(least_in_a_turn(ours.run), least_in_a_turn(theirs.run)) for _ in range(turns)]
        for number in (number for number, role in enumerate(row.roles) if role == "o"):
            if not agree(ours.result(number), theirs.result(number), job.arrays[number], row.tolerance):
                raise SystemExit(f"{name}: the results differ in array {number}")
    own, other = min(own for own, _ in times), min(other for _, other in times)
    print(f"| {name} | {1e3 * own:.4g} | {1e3 * other:.4g} | {other / own:.2f} | {ours.compiling} |", flush=True)
    return other / own


def build_twins(device: str, narrow: bool, library: Path) -> None:
    if device == "cuda":
        command = f"nvcc -O3 -arch=native --fmad=false -shared -Xcompiler -fPIC twins.cu -o {library}"
    else:
        width = "-mprefer-vector-width=128 -DNARROW" if narrow else ""
        flags = f"-O3 -march=native -fopenmp -ffp-contract=off -fno-math-errno {width}"
        command = f"gcc {flags} -shared -fPIC twins.c -lm -o {library}"
    subprocess.run(command.split(), check=True, cwd=SUITE)


def main() -> None:
    parser = command_line(__doc__, ROWS | FURTHER_ROWS)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--narrow", action="store_true", help="hold the C twins to 128-bit vectors")
    parser.add_argument("--turns", type=int, default=4, help="how often each side runs")
    arguments = parser.parse_args()
    print("| Work | gk, ms | Twin, ms | Twin / gk | Compiling |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "twins.so"
        build_twins(arguments.device, arguments.narrow, library)
        gk = arguments.gk.resolve()
        found = {name: measure(gk, arguments.device, library, name, arguments.turns) for name in arguments.rows}
    for title, rows in ("suite", ROWS), ("further rows", FURTHER_ROWS):
        if ratios := [found[name] for name in rows if name in found]:
            print(
                f"\nThe geometric mean of the {title} is {statistics.geometric_mean(ratios):.2f}, and the worst {min(ratios):.2f}."
            )


if __name__ == "__main__":
    main()
