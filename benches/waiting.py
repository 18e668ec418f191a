"""Times what a GPU's user waits for: small launches in a loop, compiling on a first run, and decoding tokens.

    cargo build --release && python benches/waiting.py [ROW ...]

It needs a GPU, PyTorch and CuPy. Each time is the least of several runs.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import BENCHES, TIMES_HEADER, command_line, output, show, workload

RUNS = 5
STEPS, STEPS_IN_A_GRAPH = 20_000, 100
LAYERS, WIDTH, HEADS, VOCABULARY, TOKENS = 12, 768, 12, 50_257, 128
#: The script, and the most seconds that its first run may spend on compiling.
FIRST_RUNS = {
    "k-means": (BENCHES.parent / "examples/kmeans.gk", 2.1),
    "a D2Q9 step": (workload("d2q9"), 0.8),
    "GPT-2": (BENCHES.parent / "examples/gpt2.gk", 2.9),
}
DIFFUSE = """extern "C" __global__ void diffuse(int n, const float *__restrict__ a, float *__restrict__ b) {
    int i = blockIdx.x * blockDim.x + threadIdx.x + 1;
    if (i < n - 1) b[i] = 0.25f * (a[i - 1] + a[i + 1]) + 0.5f * a[i];
}"""


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_steps(gk: Path, folder: Path) -> None:
    import cupy

    own = float(output(gk, "run", workload("time_steps"), "--device", "cuda", f"steps={STEPS}", f"out={folder}"))
    start, kernel = cupy.load(folder / "start.npy"), cupy.RawKernel(DIFFUSE, "diffuse", options=("--fmad=false",))
    a, b = start.copy(), start.copy()
    kernel.compile()
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        for step in range(STEPS_IN_A_GRAPH):
            kernel((len(a) // 64,), (64,), (np.int32(len(a)), *((b, a) if step % 2 else (a, b))))
        graph = stream.end_capture()

        def run() -> None:
            a[:] = start
            for _ in range(STEPS // STEPS_IN_A_GRAPH):
                graph.launch(stream)
            stream.synchronize()

        other = min(seconds(run) for _ in range(RUNS)) / STEPS
    np.testing.assert_array_equal(np.load(folder / "result.npy"), a.get())
    # The target is a time: 1.8 µs.
    show("a launch in a time-stepping loop", own, "a CUDA graph", other, round(other / 1.8e-6, 2))


def write_model(folder: Path) -> dict[str, np.ndarray]:
    """Random weights in the shapes of GPT-2 small."""
    shapes: dict[str, tuple[int, ...]] = {"wte.weight": (VOCABULARY, WIDTH), "wpe.weight": (1024, WIDTH)}
    parts = {"ln_f": (WIDTH,)} | {
        f"h.{layer}.{name}": tuple(WIDTH * times for times in shape)
        for layer in range(LAYERS)
        for name, shape in [
            ("ln_1", [1]),
            ("ln_2", [1]),
            ("attn.c_attn", [1, 3]),
            ("attn.c_proj", [1, 1]),
            ("mlp.c_fc", [1, 4]),
            ("mlp.c_proj", [4, 1]),
        ]
    }
    for name, shape in parts.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(1)
    weights = {name: 0.05 * random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    weights |= {name: 1 + weight for name, weight in weights.items() if "ln_" in name and name.endswith("weight")}
    np.savez(folder / "weights.npz", allow_pickle=False, **weights)
    np.save(folder / "ids.npy", random.integers(0, VOCABULARY, TOKENS))
    return weights


def decode(gk: Path, folder: Path) -> None:
    import torch
    from torch.nn import functional

    w = {name: torch.from_numpy(weight).cuda() for name, weight in write_model(folder).items()}
    ids, places = torch.from_numpy(np.load(folder / "ids.npy")).cuda(), torch.arange(TOKENS).cuda()
    place, cache = places[:1].clone(), torch.zeros(LAYERS, 2, 1, HEADS, TOKENS, WIDTH // HEADS).cuda()

    def norm(x: torch.Tensor, name: str) -> torch.Tensor:
        return functional.layer_norm(x, [WIDTH], w[f"{name}.weight"], w[f"{name}.bias"])

    def linear(x: torch.Tensor, name: str) -> torch.Tensor:
        return torch.addmm(w[f"{name}.bias"], x, w[f"{name}.weight"])

    def token() -> tuple[torch.Tensor, torch.Tensor]:
        x = w["wte.weight"][ids[place]] + w["wpe.weight"][place]
        mask = torch.where(places <= place, 0.0, -torch.inf).view(1, 1, 1, TOKENS)
        for number, both in enumerate(cache):
            qkv = linear(norm(x, f"h.{number}.ln_1"), f"h.{number}.attn.c_attn").view(3, 1, HEADS, 1, -1)
            both.index_copy_(3, place, qkv[1:])
            mixed = functional.scaled_dot_product_attention(qkv[0], both[0], both[1], mask)
            x = x + linear(mixed.reshape(1, WIDTH), f"h.{number}.attn.c_proj")
            up = linear(norm(x, f"h.{number}.ln_2"), f"h.{number}.mlp.c_fc")
            x = x + linear(functional.gelu(up, approximate="tanh"), f"h.{number}.mlp.c_proj")
        logits = w["wte.weight"] @ norm(x, "ln_f")[0]
        place.add_(1)
        return logits, logits.argmax()

    token()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        logits, likeliest = token()

    def run() -> None:
        place.zero_()
        for _ in range(TOKENS):
            graph.replay()
            likeliest.item()

    other = min(seconds(run) for _ in range(RUNS)) / TOKENS
    for fused, title, target in (
        ("true", "a token of GPT-2 small, f32", 1.2),
        ("false", "the same, by the example", None),
    ):
        settings = f"folder={folder}", f"depth={LAYERS}", f"fused={fused}"
        own = float(output(gk, "run", workload("decode"), "--device", "cuda", *settings))
        np.testing.assert_allclose(np.load(folder / "result.npy"), logits.cpu().numpy(), atol=1e-3)
        show(title, own, "PyTorch in a CUDA graph", other, target)


def first_runs(gk: Path, folder: Path) -> None:
    """Compiling is what a run with an empty cache takes beyond one with a full cache."""

    def run(script: Path, cache: str) -> float:
        environment = os.environ | {"GK_CACHE": cache, "CUDA_CACHE_DISABLE": "1"}
        command = [str(gk), "run", str(script), "--device", "cuda"]
        return seconds(lambda: subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL))

    print("\n| First run | Compiling, s | Target |\n|---|---|---|")
    for title, (script, target) in FIRST_RUNS.items():
        cold, warm = (min(run(script, cache) for _ in range(3)) for cache in ("off", str(folder)))
        print(f"| {title} | {cold - warm:.2f} | {target}{'' if cold - warm <= target else ', missed'} |", flush=True)


ROWS = {"time_steps": time_steps, "decode": decode, "first_runs": first_runs}


def main() -> None:
    arguments = command_line(__doc__, ROWS).parse_args()
    print(TIMES_HEADER)
    for name in filter(arguments.rows.__contains__, ROWS):
        with tempfile.TemporaryDirectory() as folder:
            ROWS[name](arguments.gk, Path(folder))


if __name__ == "__main__":
    main()
