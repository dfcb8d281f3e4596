"""Steps that are particular to square images of handwriting. None of them sees a label."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates


def warp(image: jax.Array, matrix: jax.Array, shift: jax.Array) -> jax.Array:
    """Reads the image at `matrix @ position + shift`, with positions counted from its centre."""
    centre = (len(image) - 1) / 2
    positions = jnp.indices(image.shape) - centre
    sources = (matrix[:, :, None, None] * positions).sum(axis=1) + (shift + centre)[:, None, None]
    return map_coordinates(image, list(sources), order=1)


def deskew(image: jax.Array) -> jax.Array:
    """Centres the ink, and shears it upright."""
    positions = jnp.indices(image.shape) - (len(image) - 1) / 2
    ink = image / image.sum()
    centre = (ink * positions).sum(axis=(1, 2))
    rows, columns = positions - centre[:, None, None]
    slant = (ink * rows * columns).sum() / (ink * rows**2).sum()
    return warp(image, jnp.eye(2).at[1, 0].set(slant), centre)


def stroke_directions(image: jax.Array, num_directions: int, num_cells: int) -> jax.Array:
    """Returns the root of how much edge faces each way, around each point of a coarse grid."""
    size = len(image)
    down, right = jnp.gradient(image)
    angles = 2 * np.pi * np.arange(num_directions)[:, None, None] / num_directions
    length = jnp.sqrt(down**2 + right**2 + 1e-12)
    facing = length * jax.nn.relu((np.cos(angles) * right + np.sin(angles) * down) / length) ** 8
    centres = np.linspace(size / 7, size * 6 / 7, num_cells) - 0.5
    pool = np.exp(-(((np.arange(size) - centres[:, None]) / (0.6 * (centres[1] - centres[0]))) ** 2) / 2)
    features = jnp.sqrt(pool @ facing @ pool.T).ravel()
    return features / jnp.linalg.norm(features)


def stroke_features(pixels: np.ndarray, *, dim: int = 48, num_directions: int = 12, num_cells: int = 6) -> jax.Array:
    """Returns the leading principal components of the stroke directions of deskewed `pixels[n, size²]`."""
    size = round(pixels.shape[1] ** 0.5)

    def describe(row: jax.Array) -> jax.Array:
        return stroke_directions(deskew(row.reshape(size, size) / row.max()), num_directions, num_cells)

    features = jax.lax.map(describe, jnp.asarray(pixels), batch_size=100)
    features -= features.mean(axis=0)
    return features @ jnp.linalg.eigh(features.T @ features)[1][:, -dim:]


def distort(key: jax.Array, images: jax.Array) -> jax.Array:
    """Gives each of `images[b, size, size]` a small random affine map, which leaves its digit the same."""
    noise = jax.random.normal(key, (len(images), 2, 3))
    return jax.vmap(warp)(images, jnp.eye(2) + 0.13 * noise[..., :2], 1.2 * noise[..., 2])
