"""Fourier transforms, at lengths that reach each radix and Bluestein's method."""

import numpy as np
from compare import Case, random_array, random_axis, random_shape, type_name

LENGTHS = [1, 2, 3, 8, 16, 30, 49, 58, 74, 101, 143, 512]
TYPES = [(np.complex64, np.float32, 2e-6), (np.complex128, np.float64, 4e-15)]


def along_an_axis(rng, n, dtype, real, tolerance):
    shape = list(random_shape(rng, rng.integers(1, 4)))
    axis = random_axis(rng, len(shape))
    shape[axis] = n
    z, x = random_array(rng, shape, dtype), random_array(rng, shape, real)
    for name, a in [("fft", z), ("ifft", z), ("fft", x), ("ifft", x), ("rfft", x), ("ihfft", x)]:
        yield Case(f"{name}(a, axis = {axis})", {"a": a}, getattr(np.fft, name)(a, axis=axis), tolerance)
    for name, count in [("irfft", n), ("irfft", 2 * n), ("hfft", max(2 * n - 2, 1))]:
        yield Case(f"{name}(a, {count}, axis = {axis})", {"a": z}, getattr(np.fft, name)(z, count, axis), tolerance)
    for name in ["fftshift", "ifftshift"]:
        yield Case(f"{name}(a, axis = {axis})", {"a": x}, getattr(np.fft, name)(x, axis))
    for name in ["fftfreq", "rfftfreq"]:
        yield Case(f"{name}::<{type_name(real)}>({n}, 0.25)", {}, getattr(np.fft, name)(n, 0.25).astype(real))


def along_several_axes(rng, rank, dtype, real, tolerance):
    shape, other = random_shape(rng, rank, least=1), list(random_shape(rng, rank, least=1))
    z, x = random_array(rng, shape, dtype), random_array(rng, shape, real)
    for name in ["fft2", "ifft2", "fftn", "ifftn", "fftshift", "ifftshift"]:
        for a in [z, x]:
            yield Case(f"{name}(a)", {"a": a}, getattr(np.fft, name)(a), tolerance)
    for name in ["rfft2", "rfftn"]:
        yield Case(f"{name}(a)", {"a": x}, getattr(np.fft, name)(x), tolerance)
    for name, extents in [("irfft2", other[-2:]), ("irfftn", other)]:
        expected = np.fft.irfftn(z, extents, range(-len(extents), 0))
        yield Case(f"{name}(a, {extents})", {"a": z}, expected, tolerance)


def cases(rng):
    for n in LENGTHS:
        yield from along_an_axis(rng, n, *TYPES[rng.integers(2)])
    for rank, types in zip(rng.permutation([2, 3]), TYPES, strict=True):
        yield from along_several_axes(rng, rank, *types)
    # A CPU takes these in several batches.
    for shape in [(150, 1024), (130, 509)]:
        a = random_array(rng, shape, np.complex128)
        yield Case("ifft(a)", {"a": a}, np.fft.ifft(a), 4e-15)
