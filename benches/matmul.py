"""Times the library's `matmul` on a GPU beside cuBLAS, with TF32 off.

    cargo build --release && python benches/matmul.py [ROW ...]

It needs PyTorch and Triton, and times as tiles.py does: gk and its peer take turns at short bursts. Each side draws
random matrices, makes a new result in every call, and is checked against a product in f64.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from harness import TIMES_HEADER, command_line, show
from tiles import bursts, gk_bursts, race, require_close

TYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32, "f64": torch.float64}


@dataclass(frozen=True)
class Product:
    element: str
    m: int
    k: int
    n: int
    target: float
    batches: int = 1

    def title(self) -> str:
        sides = f"{self.m}³" if self.m == self.k == self.n else f"{self.m} × {self.k} × {self.n}"
        return f"`matmul`, {f'{self.batches} of ' if self.batches > 1 else ''}{sides} {self.element}"


ROWS = {
    "halves": [Product(element, side, side, side, 0.95) for element in ["bf16", "f16"] for side in [4096, 8192]],
    "middling": [Product("bf16", side, side, side, 0.8) for side in [1024, 2048, 3000, 3072]],
    "oblong": [
        Product("bf16", 8192, 512, 8192, 0.8),
        Product("bf16", 16384, 4096, 1024, 0.8),
        Product("bf16", 16, 4096, 16384, 0.8),
        Product("bf16", 512, 512, 512, 0.8, batches=64),
    ],
    "odd": [Product("bf16", 4095, 4095, 4095, 0.5), Product("f16", 1001, 1001, 1001, 0.5)],
    "thin": [Product("f32", m, 4096, n, 0.8) for m, n in [(4096, 1), (1, 4096), (8, 4096)]],
    "singles": [Product("f32", side, side, side, 0.7) for side in [512, 1024]],
    "long": [Product(element, 256, 32768, 256, 0.5) for element in ["f32", "bf16"]],
    "doubles": [Product("f64", 4096, 4096, 4096, 0.6)],
}


def compare(gk: Path, it: Product) -> None:
    draw = partial(torch.randn, dtype=TYPES[it.element], device="cuda")
    a, b = draw(it.batches, it.m, it.k).squeeze(), draw(it.batches, it.k, it.n).squeeze()
    require_close(a @ b, a.double() @ b.double())
    params = [f"{name}={getattr(it, name)}" for name in ["element", "batches", "m", "k", "n"]]
    times = race({"gk": partial(gk_bursts, gk, "matmul", *params), "cuBLAS": partial(bursts, lambda: a @ b)})
    show(it.title(), times["gk"], "cuBLAS", times["cuBLAS"], it.target)


def main() -> None:
    arguments = command_line(__doc__, ROWS).parse_args()
    torch.backends.cuda.matmul.allow_tf32 = False
    print(torch.cuda.get_device_name(), TIMES_HEADER, sep="\n")
    for name in arguments.rows:
        for product in ROWS[name]:
            compare(arguments.gk.resolve(), product)


if __name__ == "__main__":
    main()
