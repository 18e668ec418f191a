"""What gk is compared with on the GPU. Each function takes a workload's inputs and gives the runs to time by name."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import cupy as cp
import numpy as np
import torch
from torch import Tensor

Data = dict[str, Tensor]
Run = Callable[[], Tensor]
Runs = dict[str, Run]
Shape = tuple[int, int]

BLOCKS_1D: list[Shape] = [(128, 1), (256, 1)]
BLOCKS_2D: list[Shape] = [(32, 8), (16, 16), (128, 2)]

FIRST_RESULT = """
import cupy as cp
y = cp.arange(1000, dtype=cp.float32)
y *= 2
print(float(y[999]))
"""


@cache
def cuda_c(fast_math: bool) -> cp.RawModule:
    source = Path(__file__).with_suffix(".cu").read_text()
    return cp.RawModule(code=source, options=("--use_fast_math",) if fast_math else ())


def launches(name: str, result: Tensor, space: Shape, *args: Tensor | float, layers: int = 1) -> Runs:
    """A kernel of gpu_peers.cu in each usual block shape, built by default and with fast math."""

    def passed(arg: Tensor | float) -> object:
        if isinstance(arg, Tensor):
            return np.uint64(arg.data_ptr())
        return np.int32(arg) if isinstance(arg, int) else np.float32(arg)

    def launch(fast_math: bool, block: Shape) -> Run:
        kernel, values = cuda_c(fast_math).get_function(name), tuple(map(passed, args))
        grid = tuple(-(-extent // threads) for extent, threads in zip(space, block, strict=True))

        def run() -> Tensor:
            kernel((*grid, layers), block, values)
            return result

        return run

    blocks = BLOCKS_1D if space[1] == 1 else BLOCKS_2D
    kinds = {"CUDA C": False, "CUDA C, fast math": True}
    return {f"{kind}:{block}": launch(fast, block) for kind, fast in kinds.items() for block in blocks}


def saxpy(data: Data) -> Runs:
    y = data["first"]
    return {"PyTorch": lambda: y.add_(data["x"], alpha=2.5)}


def stencil(data: Data) -> Runs:
    b = torch.empty_like(data["a"])
    return {"a copy": lambda: b.copy_(data["a"])}


def smoothed(data: Data) -> Tensor:
    a = data["a"]
    inner = 0.2 * (a[1:-1, 1:-1] + a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:])
    return torch.nn.functional.pad(inner, (1, 1, 1, 1))


def convolution(data: Data) -> Runs:
    b, n = torch.zeros_like(data["a"]), len(data["a"])
    return launches("convolve", b, (n, n), data["a"], b, n, n)


def convolution_generic(data: Data) -> Runs:
    b, n = torch.zeros_like(data["a"]), len(data["a"])
    data["weights"] = torch.arange(1, 50, device="cuda") / 1225
    return launches("convolve_generic", b, (n, n), data["weights"], 7, data["a"], b, n, n)


def naive_matmul(data: Data) -> Runs:
    c, n = torch.empty_like(data["a"]), len(data["a"])
    return launches("product", c, (n, n), data["a"], data["b"], c, n)


def mandelbrot(data: Data) -> Runs:
    counts, n = torch.empty_like(data["result"]), len(data["result"])
    return launches("mandelbrot", counts, (n, n), 256, counts, n, n)


def nbody(data: Data) -> Runs:
    out, n = torch.empty_like(data["position"]), len(data["mass"])
    return launches("pull", out, (n, 1), data["position"], data["mass"], out, n)


def black_scholes(data: Data) -> Runs:
    call, n = torch.empty_like(data["spot"]), len(data["spot"])
    return launches("price", call, (n, 1), data["spot"], data["strike"], data["years"], 0.02, 0.3, call, n)


def csr(data: Data) -> Runs:
    y, n = torch.empty_like(data["x"]), len(data["x"])
    return launches("sparse_product", y, (n, 1), data["starts"], data["columns"], data["values"], data["x"], y, n)


def stencil_3d(data: Data) -> Runs:
    b, n = torch.zeros_like(data["a"]), len(data["a"])
    return launches("smooth_3d", b, (n, n), data["a"], b, n, n, n, layers=n)


def particles(data: Data) -> Runs:
    new, n = torch.empty_like(data["old"]), len(data["old"]) // 7
    return launches("advance", new, (n, 1), 0.125, data["old"], new, n)


def unaligned(data: Data) -> Runs:
    z, n = torch.zeros_like(data["result"]), len(data["x"]) - 1
    return launches("blend", z, (n, 1), data["x"][1:], data["y"][2:], z[3:], n)


def gather(data: Data) -> Runs:
    found, n = torch.empty_like(data["result"]), len(data["index"])
    return launches("look_up", found, (n, 1), data["table"], data["index"], found, n)


def collatz(data: Data) -> Runs:
    steps, n = torch.empty_like(data["result"]), len(data["result"])
    return launches("collatz", steps, (n, 1), steps, n)


def row_sums(data: Data) -> Runs:
    totals, (h, w) = torch.empty_like(data["result"]), data["a"].shape
    return launches("row_sums", totals, (h, 1), data["a"], totals, h, w)


def short_axis(data: Data) -> Runs:
    b, (n, c) = torch.empty_like(data["a"]), data["a"].shape
    return launches("tint", b, (n * c, 1), data["gain"], data["a"], b, n, c)


def fused(data: Data) -> Runs:
    def expression(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        return 2.0 * x + torch.sin(y) * z

    compiled, inputs = torch.compile(expression), (data["x"], data["y"], data["z"])
    return {"PyTorch": lambda: expression(*inputs), "torch.compile": lambda: compiled(*inputs)}


def transpose(data: Data) -> Runs:
    b = torch.empty_like(data["a"])
    return {"PyTorch": lambda: b.copy_(data["a"].t())}


def softmax(data: Data) -> Runs:
    return {"PyTorch": lambda: torch.softmax(data["x"], 1)}


def library(name: str) -> Run:
    """A primitive on random data of the size that library.gk uses."""
    torch.backends.cuda.matmul.allow_tf32 = False
    if name == "sort":
        keys = cp.random.randint(-(2**31), 2**31 - 1, 1 << 26, dtype=cp.int32)
        return lambda: cp.sort(keys)
    if name == "bincount":
        small = torch.randint(0, 256, (1 << 28,), dtype=torch.uint8, device="cuda")
        return lambda: torch.bincount(small, minlength=256)
    x = torch.rand(1 << 28, device="cuda")
    a, b, square = x[: 1 << 24].view(4096, 4096), x[-(1 << 24) :].view(4096, 4096), x.view(16384, 16384)
    runs: Runs = {
        "sum": x.sum,
        "cumsum": lambda: x.cumsum(0),
        "filter": lambda: x[x < 0.5],
        "matmul": lambda: a @ b,
        "transpose": lambda: square.t().contiguous(),
    }
    return runs[name]
