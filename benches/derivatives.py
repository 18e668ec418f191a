"""Times `value_and_grad` beside a plain call and beside PyTorch's autograd, and checks that the gradients agree.

    cargo build --release && python benches/derivatives.py [--device cuda] [ROW ...]

Each time is the least of several runs.
"""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from harness import command_line, output, workload

MOST_TIMES_FORWARD = 4
STEPS = 50
RUNS = 5

Data = dict[str, torch.Tensor]


def wave(data: Data) -> torch.Tensor:
    speed = data["speed"].detach().requires_grad_()
    before = now = data["start"]
    inside = (slice(1, -1), slice(1, -1))
    for _ in range(STEPS):
        curvature = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:] - 4 * now[inside]
        after = data["start"].clone()
        after[inside] = 2 * now[inside] - before[inside] + speed[inside] * curvature
        before, now = now, after
    return torch.autograd.grad((now * now).mean(), speed)[0]


def mlp(data: Data) -> torch.Tensor:
    weights, biases = ([part.detach().requires_grad_() for part in data[name]] for name in "wb")
    h = data["x"]
    for w, b in zip(weights, biases, strict=True):
        h = torch.tanh(torch.addmm(b, h, w))
    return torch.autograd.grad((h * h).mean(), weights + biases)[0]


ROWS: dict[str, tuple[str, Callable[[Data], torch.Tensor]]] = {
    "wave_gradient": (f"wave equation, 1024², {STEPS} steps", wave),
    "mlp_gradient": ("perceptron, 3 layers of 1024, batch 1024", mlp),
}


def seconds(peer: Callable[[Data], torch.Tensor], data: Data) -> float:
    start = time.perf_counter()
    peer(data)[0, 0].item()
    return time.perf_counter() - start


def main() -> None:
    parser = command_line(__doc__, ROWS)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    args = parser.parse_args()
    print(
        "| Work | Plain call, ms | With gradient, ms | Ratio | PyTorch, ms | PyTorch / gk |\n|---|---|---|---|---|---|"
    )
    for name in args.rows:
        title, peer = ROWS[name]
        with tempfile.TemporaryDirectory() as folder:
            printed = output(args.gk, "run", workload(name), "--device", args.device, f"out={folder}")
            data = {path.stem: torch.from_numpy(np.load(path)).to(args.device) for path in Path(folder).iterdir()}
        plain, both, _ = map(float, printed.split())
        wanted = peer(data)
        found = data["result"].reshape(-1, *wanted.shape)[0]
        torch.testing.assert_close(found, wanted, rtol=1e-3, atol=1e-4 * wanted.abs().max().item())
        other = min(seconds(peer, data) for _ in range(RUNS))
        ratio = f"{both / plain:.2f}{'' if both <= MOST_TIMES_FORWARD * plain else ', missed'}"
        print(f"| {title} | {1e3 * plain:.4g} | {1e3 * both:.4g} | {ratio} | {1e3 * other:.4g} | {other / both:.2f} |")


if __name__ == "__main__":
    main()
