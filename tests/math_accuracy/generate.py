"""Write the reference tables that within_4_ulp.gk reads. Needs numpy and mpmath.

Each row of reference/NAME_TYPE.npy holds f64 values: the arguments, then the true
result as a high and a low part. Results come from mpmath, except those that C99
settles and mpmath cannot express (signed zeros, infinities, NaN), which come from
the C library.
"""

import math
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path

import mpmath
import numpy as np

Float = type[np.float32 | np.float64]
Point = tuple[float, ...]

# For each function: mpmath's version, and C's.
FUNCTIONS: dict[str, tuple[Callable[..., mpmath.mpf], Callable[..., float]]] = {
    "exp": (mpmath.exp, np.exp),
    "exp2": (lambda x: mpmath.power(2, x), np.exp2),
    "expm1": (mpmath.expm1, np.expm1),
    "log": (mpmath.log, np.log),
    "log2": (lambda x: mpmath.log(x, 2), np.log2),
    "log10": (mpmath.log10, np.log10),
    "log1p": (mpmath.log1p, np.log1p),
    "pow": (mpmath.power, lambda x, y: np.float64(x) ** np.float64(y)),
    "sin": (mpmath.sin, np.sin),
    "cos": (mpmath.cos, np.cos),
    "tan": (mpmath.tan, np.tan),
    "asin": (mpmath.asin, np.asin),
    "acos": (mpmath.acos, np.acos),
    "atan": (mpmath.atan, np.atan),
    "atan2": (mpmath.atan2, np.atan2),
    "sinh": (mpmath.sinh, np.sinh),
    "cosh": (mpmath.cosh, np.cosh),
    "tanh": (mpmath.tanh, np.tanh),
    "erf": (mpmath.erf, math.erf),
    "erfc": (mpmath.erfc, math.erfc),
    "hypot": (mpmath.hypot, np.hypot),
    "rsqrt": (lambda x: 1 / mpmath.sqrt(x), lambda x: 1 / np.sqrt(x)),
    "asinh": (mpmath.asinh, np.asinh),
    "acosh": (mpmath.acosh, np.acosh),
    "atanh": (mpmath.atanh, np.atanh),
    "cbrt": (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), np.cbrt),
    "log_add_exp": (lambda x, y: max(x, y) + mpmath.log1p(mpmath.exp(-abs(x - y))), np.logaddexp),
}


def both_signs(values: Iterable[float]) -> list[float]:
    return [sign * value for value in values for sign in (1.0, -1.0)]


class Sampler:
    """Chooses the arguments for one float type."""

    def __init__(self, dtype: Float) -> None:
        info = np.finfo(dtype)
        self.dtype = dtype
        self.random = np.random.default_rng(info.bits)
        self.digits = int(info.nmant) + 1
        self.top_exponent = int(info.maxexp)
        self.least = float(info.smallest_subnormal)
        self.least_normal = float(info.smallest_normal)
        self.greatest = float(info.max)

    def uniform(self, low: float, high: float, count: int) -> list[float]:
        return [float(x) for x in self.random.uniform(low, high, count)]

    def spread(self, low: float, high: float, count: int) -> list[float]:
        """Values spread evenly over the exponents between two positive bounds."""
        return [2.0**e for e in self.uniform(math.log2(low), math.log2(high), count)]

    def around(self, *values: float) -> list[float]:
        """Each value with its two neighbours."""
        ends = (self.dtype(-math.inf), self.dtype(math.inf))
        centres = [self.dtype(value) for value in values]
        neighbours = [np.nextafter(x, end) for x in centres for end in ends]
        return [float(x) for x in (*centres, *neighbours)]

    def near_right_angles(self) -> list[float]:
        """Floats that nearly hit a multiple of pi/2, over all the exponents."""
        last = self.top_exponent - self.digits
        exponents = [*range(2 - self.digits, 0, 2), *range(0, last, last // 26)]
        # 2^797 gives the closest of all f64 values.
        exponents += [797] if last > 797 else []
        return [math.ldexp(self.closest_significand(e), e) for e in exponents]

    def closest_significand(self, exponent: int) -> int:
        """The m that puts m 2^exponent nearest a multiple of pi/2."""
        with mpmath.workprec(1500):
            rest = mpmath.frac(mpmath.ldexp(2 / mpmath.pi, exponent))
            # The denominators of the continued fraction's convergents.
            previous, current = 0, 1
            while True:
                term = int(1 / rest)
                rest = 1 / rest - term
                previous, current = current, term * current + previous
                if current >= 2**self.digits:
                    return previous

    def regimes(self, name: str) -> list[float]:
        """Arguments in and at the edges of each regime of a one-argument function."""
        ln2, root2 = math.log(2), math.sqrt(2)
        edges = [math.log(x) for x in (self.least, self.least_normal, self.greatest)]
        under, normal, over = edges
        match name:
            case "exp" | "exp2" | "expm1" | "sinh" | "cosh":
                unit = 1 / ln2 if name == "exp2" else 1.0
                joins = both_signs([ln2 / 2, 3 * ln2 / 2, 40.0, over + ln2])
                values = self.uniform(under - 2, over + 2, 80) + self.uniform(-2, 2, 90)
                values += self.uniform(under, normal, 20) + self.uniform(-45, 45, 30)
                ends = self.around(*(x * unit for x in edges + joins))
                return [x * unit for x in values] + ends
            case "log" | "log2" | "log10" | "log1p" | "rsqrt" | "cbrt":
                values = self.uniform(0.5, 2, 100) + self.uniform(0, 100, 30)
                values += self.spread(self.least, self.greatest, 50)
                values += [1 + x for x in both_signs(self.spread(1e-16, 0.1, 20))]
                values += self.around(root2 / 2, root2, 2 * root2, 2.0**self.digits)
                return [x - 1 for x in values] if name == "log1p" else values
            case "sin" | "cos" | "tan":
                values = self.uniform(-7, 7, 80) + self.spread(7, 2.0**42, 50)
                values += self.spread(2.0**42, self.greatest, 50)
                values += self.around(*(k * math.pi / 4 for k in range(1, 9)))
                return values + self.around(2.0**17, 2.0**40) + self.near_right_angles()
            case "asin" | "acos" | "atanh":
                near_one = [1 - x for x in self.spread(1e-16, 0.1, 25)]
                return self.uniform(-1, 1, 180) + both_signs(near_one)
            case "asinh" | "acosh":
                values = self.uniform(-2, 4, 120) + self.spread(4, 1e18, 40) + self.around(1e9)
                return values + [1 + x for x in self.spread(1e-16, 0.1, 40)]
            case "atan":
                return self.uniform(-2, 2, 150) + both_signs(self.spread(2, 1e18, 30))
            case "tanh" | "erf" | "erfc":
                values = self.uniform(-1.2, 1.2, 80) + self.uniform(-7, 7, 70)
                values += self.uniform(4, 28, 50) + self.around(4, 6, 10.1, 20, 27.3)
                # Where erfc is subnormal in f32, and in f64.
                return values + self.uniform(9.1, 10.1, 15) + self.uniform(26.5, 27.3, 15)
        raise ValueError(f"no regimes for {name}")

    def singles(self, name: str) -> list[Point]:
        special = [0.0, math.inf, self.least, self.greatest, 2.0, 10.0]
        special += self.around(self.least_normal, 1e-20, 0.5, 1.0)
        special += self.spread(self.least, self.least_normal, 4)
        special += self.spread(self.least, self.greatest, 15)
        special += self.spread(1e-18, 0.1, 15)
        return [(x,) for x in (math.nan, *both_signs(special), *self.regimes(name))]

    def pairs(self, name: str) -> list[Point]:
        largest_odd = 2.0**self.digits - 1
        special = [
            0.0,
            self.least,
            0.5,
            1.0,
            2.0,
            3.0,
            largest_odd,
            self.greatest,
            math.inf,
        ]
        points: list[Point] = list(product([math.nan, *both_signs(special)], repeat=2))
        wide = self.spread(self.least, self.greatest, 80)
        if name == "pow":
            # Results of every size, from the bases whose logarithms are hardest.
            bases = wide + self.uniform(0.5, 2, 60) + self.uniform(1.39, 1.43, 40)
            bases += [1 + x for x in both_signs(self.spread(1e-6, 0.1, 20))]
            logs = self.uniform(math.log(self.least), math.log(self.greatest), len(bases))
            points += [(x, e / math.log(x)) for x, e in zip(bases, logs, strict=True)]
            return points + list(zip(self.uniform(-9, 0, 40), range(-20, 20), strict=True))
        if name == "log_add_exp":
            points += zip(self.uniform(-4, 4, 80), self.uniform(-4, 4, 80), strict=True)
            points += zip(self.spread(1e-30, 1, 40), self.uniform(-90, 0, 40), strict=True)
            # Probabilities whose sum is nearly 1, so that the terms cancel.
            shares = self.uniform(0, 1, 60) + self.spread(1e-30, 0.1, 20)
            misses = both_signs(self.spread(1e-14, 0.5, 40))
            return points + [(math.log1p(-p), math.log(p) + miss) for p, miss in zip(shares, misses, strict=True)]
        sides = wide + self.uniform(-4, 4, 100) + self.spread(self.least, self.least_normal, 20)
        ratios = self.uniform(-2, 2, len(sides))
        points += [(x, x * ratio) for x, ratio in zip(sides, ratios, strict=True)]
        return points + list(zip(both_signs(wide[:20]), wide[40:], strict=True))


def reference(name: str, point: Point, dtype: Float) -> tuple[float, float]:
    precise, c99 = FUNCTIONS[name]
    plain = float(c99(*point))
    rounded = float(dtype(plain))
    if not all(math.isfinite(x) and x != 0 for x in (*point, rounded)):
        return rounded, 0.0
    exact = precise(*map(mpmath.mpf, point))
    high = float(exact)
    return high, float(exact - high)


def main() -> None:
    mpmath.mp.prec = 200
    np.seterr(all="ignore")
    folder = Path(__file__).parent / "reference"
    folder.mkdir(exist_ok=True)
    types: dict[str, Float] = {"f32": np.float32, "f64": np.float64}
    for (suffix, dtype), name in product(types.items(), FUNCTIONS):
        sampler = Sampler(dtype)
        choose = sampler.pairs if name in ("pow", "atan2", "hypot", "log_add_exp") else sampler.singles
        points = [tuple(float(dtype(x)) for x in point) for point in choose(name)]
        rows = [(*point, *reference(name, point, dtype)) for point in points]
        np.save(folder / f"{name}_{suffix}.npy", np.array(rows, dtype="<f8"))


if __name__ == "__main__":
    main()
