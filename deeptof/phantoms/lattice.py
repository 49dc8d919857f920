"""Quick operations on arrays of 1 mm voxels, and on their halves of 2 mm where a field is smooth.

Nothing here uses threads or BLAS, so the same draws give the same bytes on any number of cores.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import fft, ndimage

Box = tuple[slice, ...]


def bounding_box(mask: NDArray, margin: int = 0) -> Box:
    """The smallest box around a mask that is not empty, widened by `margin` where there is room."""
    footprint = np.asarray(mask.any(axis=2))
    filled = map(np.flatnonzero, (footprint.any(axis=1), footprint.any(axis=0), mask.any(axis=(0, 1))))
    return tuple(
        slice(max(int(used[0]) - margin, 0), min(int(used[-1]) + 1 + margin, size))
        for used, size in zip(filled, mask.shape, strict=True)
    )


def rebased(affine: NDArray, first: NDArray | list[float], step: NDArray | float = 1.0) -> NDArray:
    """The affine of a lattice that starts at the index `first` of another and takes `step` of its voxels."""
    change = np.diag([*np.broadcast_to(step, 3), 1.0])
    change[:3, 3] = first
    return affine @ change


def halve(array: NDArray) -> NDArray[np.float32]:
    """Means over blocks of 2 x 2 x 2. An odd last slice is dropped."""
    for axis in range(3):
        along = np.moveaxis(array, axis, 0)
        array = np.moveaxis(np.add(along[:-1:2], along[1::2], dtype=np.float32), 0, axis)
    return array * np.float32(1 / 8)


def double(array: NDArray) -> NDArray[np.float32]:
    """Linear interpolation onto the lattice that `halve` came from."""
    for axis in (2, 1, 0):
        result = np.empty([size * (1 + (n == axis)) for n, size in enumerate(array.shape)], np.float32)
        coarse, fine = np.moveaxis(array, axis, 0), np.moveaxis(result, axis, 0)
        step = (coarse[1:] - coarse[:-1]) * np.float32(0.25)
        np.add(coarse[:-1], step, out=fine[1:-1:2])
        np.subtract(coarse[1:], step, out=fine[2::2])
        fine[0], fine[-1] = coarse[0], coarse[-1]
        array = result
    return array


def double_labels(array: NDArray) -> NDArray:
    return array.repeat(2, axis=2).repeat(2, axis=1).repeat(2, axis=0)


def squared_distance(mask: NDArray[np.bool_], reach: int) -> NDArray[np.uint8]:
    """Exact squared distance to a mask, in voxels, up to `reach` (at most 10); larger values mean "further".

    For a short reach this is some thirty times faster than a full distance transform.
    """
    squared = ~mask * np.uint8(reach**2 + 1)
    for axis in range(3):
        source = np.moveaxis(squared.copy(), axis, 0)
        target = np.moveaxis(squared, axis, 0)
        for step in range(1, reach + 1):
            further = source + np.uint8(step**2)
            np.minimum(target[step:], further[:-step], out=target[step:])
            np.minimum(target[:-step], further[step:], out=target[:-step])
    return squared


def near(mask: NDArray[np.bool_], radius: float) -> NDArray[np.bool_]:
    """Dilation by a ball."""
    return squared_distance(mask, int(np.ceil(radius))) <= int(radius**2)


def closed(mask: NDArray[np.bool_], radius: int) -> NDArray[np.bool_]:
    """Closing by a ball, as if the array went on empty."""
    return ~near(~near(np.pad(mask, radius), radius), radius)[(slice(radius, -radius),) * 3]


def largest_part(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    parts, _ = ndimage.label(mask)
    return parts == np.bincount(parts[mask], minlength=2)[1:].argmax() + 1


def nearest_labels(labels: NDArray) -> NDArray:
    """Each zero replaced by the nearest label."""
    return labels[
        tuple(ndimage.distance_transform_edt(labels == 0, return_distances=False, return_indices=True))
    ]


def gaussian_band(shape: tuple[int, ...], sigma: float, wavelength: float = np.inf) -> NDArray[np.float32]:
    """The response of smoothing by `sigma` voxels, with its peak moved out to `wavelength` voxels."""
    nx, ny, nz = _fast_shape(shape)
    axes = np.ix_(fft.fftfreq(nx), fft.fftfreq(ny), fft.rfftfreq(nz))
    frequency = np.sqrt(sum(np.square(axis, dtype=np.float32) for axis in axes))
    # The cap avoids subnormal numbers, which are slow.
    return np.exp(-np.minimum(2 * (np.pi * sigma * (frequency - 1 / wavelength)) ** 2, 30))


def filtered(array: NDArray[np.float32], band: NDArray[np.float32]) -> NDArray[np.float32]:
    padded = _fast_shape(array.shape)
    return fft.irfftn(fft.rfftn(array, padded) * band, padded)[tuple(map(slice, array.shape))]


def random_field(rng: np.random.Generator, shape: tuple[int, ...], sigma: float) -> NDArray[np.float32]:
    """White noise smoothed by `sigma` voxels, with mean 0 and SD 1."""
    noise = rng.standard_normal(_fast_shape(shape), np.float32)
    field = filtered(noise, gaussian_band(shape, sigma))[tuple(map(slice, shape))]
    return (field - field.mean()) / field.std()


def _fast_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(fft.next_fast_len(size, real=True) for size in shape)
