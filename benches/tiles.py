"""Times users' kernels on tensor cores beside cuBLAS, cuDNN and Triton, and checks their results.

    cargo build --release && python benches/tiles.py [ROW ...]

It needs PyTorch and Triton. Sustained load lowers the clock, so each time is the median of short bursts, and gk and its
peers take turns. gk's inputs reach the peers through files.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import triton_peers
from harness import TIMES_HEADER, command_line, output, show, workload
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import gelu, scaled_dot_product_attention

BURST = 10
BURSTS = 5
TURNS = 2

Run = Callable[[], object]


def bursts(run: Run) -> list[float]:
    """As `workloads/_bursts.gk` does."""
    times = []
    for _ in range(BURSTS):
        time.sleep(0.05)
        run()
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(BURST):
            run()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / BURST)
    return times


def gk_bursts(gk: Path, name: str, *params: str) -> list[float]:
    lines = output(gk, "run", "--device", "cuda", workload(name), f"bursts={BURSTS}", *params)
    return list(map(float, lines.split()))


def gk_data(gk: Path, name: str, *params: str) -> dict[str, torch.Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        gk_bursts(gk, name, *params, "bursts=1", f"out={folder}")
        arrays = {path.stem: torch.from_numpy(np.load(path)).cuda() for path in Path(folder).iterdir()}
    return {name: it.view(torch.bfloat16) if it.dtype == torch.int16 else it for name, it in arrays.items()}


def race(sides: dict[str, Callable[[], list[float]]]) -> dict[str, float]:
    turns = [{name: side() for name, side in sides.items()} for _ in range(TURNS)]
    return {name: statistics.median(seconds for turn in turns for seconds in turn[name]) for name in sides}


def require_close(found: torch.Tensor, wanted: torch.Tensor) -> None:
    error = float((found.float() - wanted.float()).norm() / wanted.float().norm())
    if not error <= 1e-2:
        raise SystemExit(f"the results differ by {error} of their norm")


def linear(gk: Path, n: int) -> None:
    fused, bare = (f"n={n}", "gelu=true"), (f"n={n}", "gelu=false")
    data = gk_data(gk, "linear", *fused)
    a, b = data["a"], data["b"]
    require_close(data["result"], gelu((a @ b).float() + data["bias"], approximate="tanh"))
    require_close(gk_data(gk, "linear", *bare)["result"], a @ b)
    times = race(
        {
            "fused": partial(gk_bursts, gk, "linear", *fused),
            "bare": partial(gk_bursts, gk, "linear", *bare),
            "cuBLAS": partial(bursts, partial(torch.matmul, a, b, out=torch.empty_like(a))),
        }
    )
    show(f"a user's GEMM, {n}³ bf16", times["bare"], "cuBLAS", times["cuBLAS"], 0.95)
    show("the same with bias and GELU, `#[fast]`", times["fused"], "the bare product", times["bare"], 0.9)


def attention(gk: Path, d: int) -> None:
    data = gk_data(gk, "attention", f"d={d}")
    q, k, v = data["q"], data["k"], data["v"]

    def cudnn() -> torch.Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return scaled_dot_product_attention(*(x.view(4, 32, -1, d) for x in (q, k, v)), is_causal=True).view_as(q)

    tritons = triton_peers.causal_attentions(q, k, v)
    for result in [data["result"], *(run() for run in tritons.values())]:
        require_close(result, cudnn())
    peers = {name: partial(bursts, run) for name, run in (tritons | {"cuDNN": cudnn}).items()}
    times = race({"gk": partial(gk_bursts, gk, "attention", f"d={d}"), **peers})
    title = f"causal attention, 128 heads of 4096 × {d}, `#[fast]`"
    show(title, times["gk"], "Triton", min(times[name] for name in tritons), 0.95)
    show("the same", times["gk"], "cuDNN", times["cuDNN"], 0.8)


ROWS: dict[str, Callable[[Path], None]] = {
    "linear": partial(linear, n=4096),
    "linear_large": partial(linear, n=8192),
    "attention_64": partial(attention, d=64),
    "attention_128": partial(attention, d=128),
}


def main() -> None:
    arguments = command_line(__doc__, ROWS).parse_args()
    print(torch.cuda.get_device_name(), TIMES_HEADER, sep="\n")
    for name in arguments.rows:
        ROWS[name](arguments.gk.resolve())


if __name__ == "__main__":
    main()
