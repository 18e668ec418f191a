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
def smooth_3d(a: Array, b: Array) -> None:
    d, h, w = a.shape
    for i in prange(1, d - 1):
        for j in range(1, h - 1):
            for k in range(1, w - 1):
                around = a[i - 1, j, k] + a[i + 1, j, k] + a[i, j - 1, k] + a[i, j + 1, k] + a[i, j, k - 1]
                b[i, j, k] = f32(0.4) * a[i, j, k] + f32(0.1) * (around + a[i, j, k + 1])


@parallel
def advance(dt: np.float32, old: Array, new: Array) -> None:
    for i in prange(len(old)):
        vx, vy, vz, mass = old[i, 3], old[i, 4], old[i, 5] - dt * old[i, 6], old[i, 6]
        new[i, 0], new[i, 1], new[i, 2] = old[i, 0] + dt * vx, old[i, 1] + dt * vy, old[i, 2] + dt * vz
        new[i, 3], new[i, 4], new[i, 5], new[i, 6] = vx, vy, vz, mass


@parallel
def blend(x: Array, y: Array, z: Array) -> None:
    for i in prange(len(z)):
        z[i] = 0.25 * x[i] + 0.75 * y[i]


@parallel
def look_up(table: Array, index: Array, found: Array) -> None:
    for i in prange(len(index)):
        found[i] = table[index[i]]


@parallel
def collatz(steps: Array) -> None:
    for i in prange(len(steps)):
        value, count = np.int64(i + 1), 0
        while value != 1:
            value = value // 2 if value % 2 == 0 else 3 * value + 1
            count += 1
        steps[i] = count


@parallel
def row_sums(a: Array, totals: Array) -> None:
    for i in prange(len(a)):
        result = f32(0)
        for j in range(a.shape[1]):
            result += a[i, j]
        totals[i] = result


@parallel
def tint(gain: Array, a: Array, b: Array) -> None:
    for i in prange(len(a)):
        for j in range(len(gain)):
            b[i, j] = gain[j] * a[i, j]


@parallel
def bump(y: Array) -> None:
    for i in prange(len(y)):
        y[i] += f32(1)


def churn(n: int) -> int:
    result = 0
    for i in range(n):
        result = (result + i * i) % 1_000_003
    return result


def sum_of_sines(n: int) -> float:
    total, sin = 0.0, math.sin
    for i in range(n):
        total += sin(i * 0.001)
    return total


def running_mean(x: list[float], y: list[float]) -> list[float]:
    for i in range(1, len(x)):
        y[i] = 0.9 * y[i - 1] + 0.1 * x[i]
    return y


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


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
