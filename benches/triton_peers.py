"""Causal flash attention in Triton, as a user would write it, with the copy engine and its best block shapes."""

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

#: Query rows, keys a round, warps and stages.
SHAPES = [(128, 128, 8, 3), (64, 64, 4, 3), (64, 128, 4, 2)]


@triton.jit
def attend(
    queries: tl.tensor_descriptor,
    keys: tl.tensor_descriptor,
    values: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    n: int,
    scale: float,
    d: tl.constexpr,
    rows: tl.constexpr,
    columns: tl.constexpr,
) -> None:
    top, head = (tl.num_programs(0) - 1 - tl.program_id(0)) * rows, tl.program_id(1) * n
    q = queries.load([head + top, 0])
    o = tl.zeros((rows, d), tl.float32)
    peak, total = tl.full((rows,), float("-inf"), tl.float32), tl.zeros((rows,), tl.float32)
    unmasked = top // columns * columns
    for is_masked in tl.static_range(2):
        for j in range(unmasked if is_masked else 0, top + rows if is_masked else unmasked, columns):
            s = tl.dot(q, keys.load([head + j, 0]).T)
            if is_masked:
                is_seen = top + tl.arange(0, rows)[:, None] >= j + tl.arange(0, columns)[None, :]
                s = tl.where(is_seen, s, float("-inf"))
            new_peak = tl.maximum(peak, tl.max(s, 1) * scale)
            p, fade = tl.exp2(s * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
            total, peak = total * fade + tl.sum(p, 1), new_peak
            o = tl.dot(p.to(tl.bfloat16), values.load([head + j, 0]), o * fade[:, None])
    out.store([head + top, 0], (o / total[:, None]).to(tl.bfloat16))


def causal_attentions(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> dict[str, Callable[[], torch.Tensor]]:
    (heads, n, d), out = q.shape, torch.empty_like(q)

    def run(rows: int, columns: int, warps: int, stages: int) -> torch.Tensor:
        boxes = zip((q, k, v, out), (rows, columns, columns, rows), strict=True)
        descriptors = [TensorDescriptor.from_tensor(x.view(-1, d), [box, d]) for x, box in boxes]
        attend[n // rows, heads](
            *descriptors, n, 1.44269504 / d**0.5, d, rows, columns, num_warps=warps, num_stages=stages
        )
        return out

    return {f"Triton {shape}": partial(run, *shape) for shape in SHAPES}


@triton.jit
def saxpy(a: float, x: tl.tensor, y: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, tl.load(y + i, mask=i < n) + a * tl.load(x + i, mask=i < n), mask=i < n)
