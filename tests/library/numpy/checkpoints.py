"""NumPy and the `safetensors` package read what gk saves, and gk what they save."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import safetensors.numpy
from compare import Case, random_array, type_name

FORMATS = {
    "npz": (np.load, lambda arrays, path: np.savez(path, **arrays)),
    "safetensors": (safetensors.numpy.load_file, safetensors.numpy.save_file),
}
SCRIPT = """
struct Layer<T> {{ weight: Array<T, 2>, lit: bool }}
struct Model<T> {{ layers: Vec<Layer<T>>, rate: f64 }}
let mut model = load_all::<Model<{}>>("in.{ending}");
model.layers[1].weight = flip(permute(model.layers[1].weight, [1, 0]), axis = 0);
save("out.{ending}", model);
"""


def cases(rng):
    for ending, (read, write) in FORMATS.items():
        for dtype in [np.uint8, np.float16, np.int64, np.complex64]:
            arrays = {f"layers.{k}.weight": random_array(rng, (3 * k, 5), dtype) for k in range(2)}
            arrays |= {"layers.0.lit": np.array([True]), "layers.1.lit": np.array([False]), "rate": rng.random(1)}
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                write(arrays, folder / f"in.{ending}")
                (folder / "again.gk").write_text(SCRIPT.format(type_name(dtype), ending=ending))
                subprocess.run([Path(sys.argv[1]).resolve(), "run", "again.gk"], cwd=folder, check=True)
                found = dict(read(folder / f"out.{ending}"))
            arrays["layers.1.weight"] = arrays["layers.1.weight"].T[::-1]
            assert found.keys() == arrays.keys()
            for key, array in arrays.items():
                yield Case("found", {"found": found[key]}, array)
