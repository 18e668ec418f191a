"""The CPU workloads as their peers would have them: Numba, PoCL and plain Python."""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba import prange
from numpy.typing import NDArray

Array = NDArray[Any]
f32 = np.float32


def parallel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Strict Numba on all threads. NumPy's error model lets it vectorise divisions."""
    return cast(Callable[..., Any], numba.njit(parallel=True, error_model="numpy")(function))


@parallel
def saxpy(a: np.float32, x: Array, y: Array) -> None:
    for i in prange(len(x)):
        y[i] += a * x[i]


@parallel
def smooth(a: Array, b: Array) -> None:
    h, w = a.shape
    for i in prange(1, h - 1):
        for j in range(1, w - 1):
            b[i, j] = f32(0.2) * (a[i, j] + a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])


@parallel
def mandelbrot(steps: int, counts: Array) -> None:
    h, w = counts.shape
    for i in prange(h):
        for j in range(w):
            cr = f32(-2) + f32(3) * f32(j) / f32(w)
            ci = f32(-1.5) + f32(3) * f32(i) / f32(h)
            zr, zi, count = f32(0), f32(0), 0
            while count < steps and zr * zr + zi * zi <= f32(4):
                zr, zi = zr * zr - zi * zi + cr, f32(2) * zr * zi + ci
                count += 1
            counts[i, j] = count


@parallel
def pull(position: Array, mass: Array, acceleration: Array) -> None:
    for i in prange(len(mass)):
        x, y, z = position[i, 0], position[i, 1], position[i, 2]
        ax, ay, az = f32(0), f32(0), f32(0)
        for j in range(len(mass)):
            dx, dy, dz = position[j, 0] - x, position[j, 1] - y, position[j, 2] - z
            squared = dx * dx + dy * dy + dz * dz + f32(0.01)
            scale = mass[j] / (squared * np.sqrt(squared))
            ax, ay, az = ax + dx * scale, ay + dy * scale, az + dz * scale
        acceleration[i, 0], acceleration[i, 1], acceleration[i, 2] = ax, ay, az


@numba.njit
def normal_cdf(x: np.float32) -> np.float32:
    return f32(0.5) * (f32(1) + f32(math.erf(x * f32(0.70710678))))


@parallel
def price(spot: Array, strike: Array, years: Array, rate: np.float32, volatility: np.float32, call: Array) -> None:
    for i in prange(len(spot)):
        spread = volatility * np.sqrt(years[i])
        d1 = (np.log(spot[i] / strike[i]) + (rate + f32(0.5) * volatility * volatility) * years[i]) / spread
        call[i] = spot[i] * normal_cdf(d1) - strike[i] * np.exp(-rate * years[i]) * normal_cdf(d1 - spread)


@parallel
def total(x: Array) -> np.float32:
    result = f32(0)
    for i in prange(len(x)):
        result += x[i]
    return result


@parallel
def bincount(x: Array, threads: int) -> Any:
    tables = np.zeros((threads, 256), np.int64)
    for thread in prange(threads):
        table = tables[thread]
        for value in x[len(x) * thread // threads : len(x) * (thread + 1) // threads]:
            table[value] += 1
    return tables.sum(axis=0)


@parallel
def bump(y: Array) -> None:
    for i in prange(len(y)):
        y[i] += f32(1)


def churn(n: int) -> int:
    result = 0
    for i in range(n):
        result = (result + i * i) % 1_000_003
    return result


TREE_SUM = """
kernel void tree_sum(global const float *x, long n, global float *totals) {
    local float partial[256];
    size_t t = get_local_id(0), i = get_global_id(0);
    partial[t] = i < n ? x[i] : 0.0f;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (size_t width = 128; width > 0; width /= 2) {
        if (t < width) partial[t] += partial[t + width];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (t == 0) totals[get_group_id(0)] = partial[0];
}
"""


def tree_sum(x: Array) -> Callable[[], Array]:
    """Raises ImportError without PyOpenCL and PoCL."""
    import pyopencl as cl

    platforms = [platform for platform in cl.get_platforms() if "Portable" in platform.name]
    if not platforms:
        raise ImportError("PoCL is not installed")
    context = cl.Context(platforms[0].get_devices())
    queue, kernel = cl.CommandQueue(context), cl.Program(context, TREE_SUM).build().tree_sum
    totals = np.empty(-(-len(x) // 256), f32)
    source = cl.Buffer(context, cl.mem_flags.READ_ONLY | cl.mem_flags.USE_HOST_PTR, hostbuf=x)
    target = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, totals.nbytes)

    def run() -> Array:
        kernel(queue, (256 * len(totals),), (256,), source, np.int64(len(x)), target)
        cl.enqueue_copy(queue, totals, target)
        return totals

    return run


FIRST_RESULT = """
import numba, numpy

@numba.njit(parallel=True, cache=True)
def double(y):
    for i in numba.prange(len(y)):
        y[i] *= 2

y = numpy.arange(1000, dtype=numpy.float32)
double(y)
print(y[999])
"""
