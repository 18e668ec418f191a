"""NumPy writes files, gk loads and saves them, and NumPy reads them back: `with_numpy.py GK TEST`, in a new folder."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np

SCALARS = {"bool": "?"} | {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iuf" for size in (1, 2, 4, 8)}
del SCALARS["f8"]
RANDOM = np.random.default_rng(1)


def gk(*arguments):
    return subprocess.run([sys.argv[1], "--device=cpu", *arguments], check=True, stdout=subprocess.PIPE).stdout.decode()


def run(lines):
    Path("script.gk").write_text("\n".join(lines))
    gk("script.gk")


def any_values(dtype, shape):
    """Random bit patterns, so that NaNs, subnormals and the largest integers occur."""
    dtype = np.dtype(dtype)
    noise = RANDOM.integers(0, 2 if dtype.kind == "b" else 256, np.prod(shape) * dtype.itemsize, np.uint8)
    return noise.view(dtype).reshape(shape)


def write(name, array, version):
    with open(name, "wb") as file:
        np.lib.format.write_array(file, array, version)


def arrays():
    forms = itertools.product(SCALARS.items(), "<>", "CF", [(5,), (3, 4, 2), (0, 3)])
    lines, wanted = [], []
    for at, ((scalar, code), byte_order, order, shape) in enumerate(forms):
        wanted.append(any_values(code, shape))
        stored = wanted[-1].astype(byte_order + code, order=order)
        write(f"{at}.npy", stored, (1 + at // 3 % 3, 0))
        lines.append(f'save("{at}.npy", load::<{scalar}, {len(shape)}>("{at}.npy"));')
    run(lines)
    for at, array in enumerate(wanted):
        found = np.load(f"{at}.npy")
        assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes()), lines[at]


def records():
    for align, order, byte_order in itertools.product([False, True], "CF", "<>"):
        color = np.dtype([("r", "u1"), ("depth", "f8")], align=align)
        fields = [("tag", "u1"), ("at", "f4", (2, 3)), ("größe", "i2"), ("color", color), ("pair", color, 2)]
        dtype = np.dtype(fields, align=align)
        wanted = any_values(dtype, (3, 2))
        write("in.npy", wanted.astype(dtype.newbyteorder(byte_order), order=order), (3, 0))
        described = gk("describe", "in.npy")
        name = described.split("let ")[1].split()[0]
        run([described, f'save("out.npy", {name}); save("field.npy", {name}.color.depth[1..]);'])
        found = np.load("out.npy")
        assert found.dtype.itemsize == 80 and found.dtype.names == dtype.names, found.dtype
        for field in [lambda a: a["tag"], lambda a: a["at"], lambda a: a["größe"], lambda a: a["pair"]["depth"]]:
            np.testing.assert_array_equal(field(found), field(wanted), strict=True)
        np.testing.assert_array_equal(np.load("field.npy"), wanted["color"]["depth"][1:], strict=True)


def archives():
    first, second = any_values("i2", (300, 200)).T, any_values("u1", (7,))
    for save in [np.savez, np.savez_compressed]:
        save("all.npz", first=first, second=second)
        run(['save("a.npy", load::<i32, 2>("all.npz", "first")); save("b.npy", load::<u8, 1>("all.npz", "second"));'])
        np.testing.assert_array_equal(np.load("a.npy"), first.astype("i4"), strict=True)
        np.testing.assert_array_equal(np.load("b.npy"), second, strict=True)


def tables():
    for scalar, (name, separator) in itertools.product(["f64", "f32", "i64", "u64"], [("a.csv", ","), ("a.tsv", "\t")]):
        wanted = any_values(SCALARS[scalar], (500, 4))
        np.savetxt(name, wanted, "%.18e" if scalar[0] == "f" else "%d", separator, header="made by NumPy")
        run([f'save("{name}", load::<{scalar}, 2>("{name}"));'])
        assert "NumPy" not in Path(name).read_text()
        np.testing.assert_array_equal(np.loadtxt(name, wanted.dtype, delimiter=separator), wanted, strict=True)


if __name__ == "__main__":
    {test.__name__: test for test in [arrays, records, archives, tables]}[sys.argv[2]]()
