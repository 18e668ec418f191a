"""Writes the input of examples/blur.gk, and what NumPy makes of it. Run it from the repository's root."""

import numpy as np

y, x = np.mgrid[-20:21, -27:28]
noise = np.random.default_rng(1).uniform(-0.3, 0.3, x.shape)
image = (np.cos(np.hypot(x, y) / 2) + noise).astype(np.float32)
np.save("examples/data/rings.npy", image)

side = np.float32([1, 4, 6, 4, 1]) / np.float32(16)
padded, total = np.pad(image, 2, mode="edge"), np.zeros_like(image)
for (p, q), weight in np.ndenumerate(np.outer(side, side)):
    total += weight * padded[p : p + image.shape[0], q : q + image.shape[1]]
np.save("tests/data/blurred.npy", total)
