"""Up to 1.75 million labelled points in 64 dimensions: shifted copies of MNIST, then PCA."""

import itertools

import numpy as np
from common import CACHE, keep_only, load

WIDTH = 64
# The images themselves come first, then the copies that move least.
SHIFTS = sorted(itertools.product(range(-2, 3), repeat=2), key=lambda shift: np.hypot(*shift))


def shifted_mnist(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the points and their classes, built once and then read from the cache."""
    path = CACHE / f"shifted_mnist_{count}.npz"
    if not path.exists():
        CACHE.mkdir(exist_ok=True)
        np.savez(path, points=_project(count), classes=np.resize(load("mnist")["labels"], count).astype(np.int32))
    data = np.load(path)
    return data["points"], data["classes"]


def few_labels(classes: np.ndarray, seed: int = 0) -> np.ndarray:
    """Keeps ten labels of each class."""
    rng = np.random.default_rng(seed)
    return keep_only(classes, np.concatenate([rng.choice(np.flatnonzero(classes == c), 10, False) for c in range(10)]))


def _project(count: int) -> np.ndarray:
    images = np.pad(load("mnist")["images"].reshape(-1, 28, 28), ((0, 0), (2, 2), (2, 2)))
    copies = [
        images[: count - start, 2 + down : 30 + down, 2 + right : 30 + right]
        for start, (down, right) in zip(range(0, count, len(images)), SHIFTS, strict=False)
    ]
    sample = np.concatenate([copy[:: max(1, count // 50_000)] for copy in copies]).reshape(-1, 784) / np.float32(255)
    mean = sample.mean(axis=0)
    axes = np.linalg.eigh((sample - mean).T @ (sample - mean))[1][:, : -WIDTH - 1 : -1]
    return np.concatenate([(copy.reshape(-1, 784) / np.float32(255) - mean) @ axes for copy in copies])
