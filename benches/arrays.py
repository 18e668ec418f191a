"""Times gk's array functions beside NumPy's on the CPU, or beside PyTorch's on a GPU.

    cargo build --release && python benches/arrays.py [--device cuda] [ROW ...]

Each time is the least wall clock of several runs, with the wait for the GPU. On the CPU, gk and NumPy take turns.
"""

import importlib
import subprocess
import tempfile
import timeit
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import TIMES_HEADER, command_line, show

#: The turns, and the runs in each.
REPEATS = {"cpu": (3, 5), "cuda": (1, 40)}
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
class Setting:
    peer: str
    element: str
    shape: list[int]
    target: float


@dataclass(frozen=True)
class Row:
    expression: str
    cpu: Setting
    cuda: Setting


def sum_along(axis: int, small: list[int], large: list[int]) -> Row:
    peer = f"x.sum({axis})"
    return Row(f"sum(x, axis = {axis})", Setting(peer, "f32", small, 1.0), Setting(peer, "f32", large, 0.9))


def alike(expression: str, peer: str, small: list[int], large: list[int], target: float) -> Row:
    return Row(expression, Setting(peer, "f32", small, target), Setting(peer, "f32", large, target))


def transform(name: str, small: list[int], large: list[int]) -> Row:
    cpu, cuda = (0.7, 0.6) if small[-1].bit_count() == 1 else (0.4, 0.4)
    peer = f"np.fft.{name}(x)"
    return Row(f"{name}(x)", Setting(peer, "c128", small, cpu), Setting(peer, "c64", large, cuda))


SOLVE = Setting("np.linalg.solve(x, y[0])", "f64", [1500, 1500], 0.3)
ROWS = {
    "sum_columns": sum_along(0, [4000, 4000], [8000, 8000]),
    "sum_rows": sum_along(1, [4000, 4000], [8000, 8000]),
    "sum_tall": sum_along(0, [4_000_000, 3], [20_000_000, 3]),
    "sum_short": sum_along(1, [4_000_000, 3], [20_000_000, 3]),
    "centre": alike("x - mean(x, axis = 0)", "x - x.mean(0)", [4000, 4000], [8000, 8000], 1.0),
    "mask": alike("x[x > 0.5]", "x[x > 0.5]", [16_000_000], [64_000_000], 1.0),
    "fused": alike("sum(x * y)", "(x * y).sum()", [16_000_000], [64_000_000], 1.5),
    "permute": Row(
        "copy(permute(x, [2, 0, 1]))",
        Setting("x.transpose(2, 0, 1).copy()", "f32", [250, 250, 250], 0.9),
        Setting("x.permute(2, 0, 1).contiguous()", "f32", [400, 400, 400], 0.9),
    ),
    "sort": alike("sort(x, axis = 1)", "np.sort(x, 1)", [4000, 1000], [16000, 1000], 0.5),
    "fft": transform("fft", [1024, 1024], [16384, 1024]),
    "fft2": transform("fft2", [1024, 1024], [4096, 4096]),
    "fft_smooth": transform("fft", [1024, 1000], [16384, 1000]),
    "fft_prime": transform("fft", [1024, 1009], [16384, 1009]),
    "solve": Row("solve(x, y[0])", SOLVE, SOLVE),
}


def measure(gk: Path, device: str, row: Row, folder: Path) -> None:
    setting, (turns, runs) = row.cuda if device == "cuda" else row.cpu, REPEATS[device]
    x = np.random.default_rng(1).random(setting.shape).astype(ELEMENTS[setting.element])
    np.save(folder / "x.npy", x)
    script = SCRIPT.format(element=setting.element, rank=x.ndim, runs=runs, expression=row.expression)
    (folder / "row.gk").write_text(script)
    peer, statement, names = "NumPy", setting.peer, {"np": np, "x": x, "y": x.copy()}
    if device == "cuda":
        torch = importlib.import_module("torch")
        peer, statement = "PyTorch", f"{statement}; np.cuda.synchronize()"
        names = {"np": torch, "x": torch.from_numpy(x).cuda(), "y": torch.from_numpy(x).cuda()}
    own, other = [], []
    for _ in range(turns):
        own.append(float(subprocess.check_output([gk.resolve(), "run", "row.gk", "--device", device], cwd=folder)))
        other += timeit.repeat(statement, globals=names, number=1, repeat=runs)
    show(f"`{row.expression}`, {setting.element} {setting.shape}", min(own), peer, min(other), setting.target)


def main() -> None:
    parser = command_line(__doc__, ROWS)
    parser.add_argument("--device", default="cpu", choices=REPEATS)
    options = parser.parse_args()
    print(TIMES_HEADER)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.rows:
            measure(options.gk, options.device, ROWS[name], Path(folder))


if __name__ == "__main__":
    main()
