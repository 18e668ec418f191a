"""What a call from Python costs: `python benches/python_calls.py`, with the package installed.

Each figure is the best of several bursts of calls on arrays of 16 elements, and so includes the launch itself.
"""

import importlib
import timeit
from collections.abc import Callable

import gk
import numpy as np

SAXPY = "kernel saxpy(a: f32, x: &[f32; n], y: &mut [f32; n]) for i in 0..n { y[i] += a * x[i]; }"
CALLS = 2000


def show(name: str, call: Callable[[], object]) -> None:
    call()
    print(f"{name:32}{min(timeit.repeat(call, number=CALLS, repeat=15)) / CALLS * 1e6:6.2f} µs")


def main() -> None:
    saxpy, x, y = gk.compile(SAXPY).saxpy, np.ones(16, np.float32), np.zeros(16, np.float32)
    show("gk, NumPy arrays", lambda: saxpy(2.0, x, y))
    assert (y == 2 * (15 * CALLS + 1)).all()
    show("NumPy's own y += 2 * x", lambda: np.add(y, 2 * x, out=y))
    try:
        torch = importlib.import_module("torch")
    except ImportError:
        return
    a, b = torch.ones(2, 16)
    show("gk, tensors on the CPU", lambda: saxpy(2.0, a, b))
    if torch.cuda.is_available():
        a, b = a.cuda(), b.cuda()
        show("gk, tensors on a GPU", lambda: saxpy(2.0, a, b))
        peer = importlib.import_module("triton_peers").saxpy
        show("Triton, tensors on a GPU", lambda: peer[(1,)](2.0, a, b, 16, BLOCK=16))


if __name__ == "__main__":
    main()
