"""Winograd's 3 x 3 convolution, with a quarter of the multiplications (Lavin and Gray 2016).

For a 6 x 6 patch d and a filter g, the 4 x 4 outputs are A' [(G g G') * (B d B')] A, with ' for a transpose.
Summed over the channels, each of the 36 elementwise products is a matrix product, which torch computes.
"""

import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from flowrun.models.kernels.primitives import OPTIONS
from flowrun.models.kernels.simd import broadcast, load, multiply_add, store

LANE_COUNT = 16  # channel counts must be multiples of this
STRIDE = 4
SIZE = STRIDE + 2
CHUNK_PATCH_COUNT = 256  # for each thread, so that a chunk stays in the cache
# These interpolation points, and infinity, keep the relative rounding error near 1e-6.
POINTS = np.array([0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5)])

launch_lock = threading.Lock()  # Numba's portable thread pool must not be entered by two threads


def create_vandermonde(coefficient_count: int) -> np.ndarray:
    """Return the matrix that evaluates a polynomial at `POINTS` and at infinity."""
    return np.vstack([np.vander(POINTS, coefficient_count, increasing=True), np.eye(coefficient_count)[-1]])


A = np.pad(create_vandermonde(STRIDE), ((0, 0), (1, 1)))  # padded, so that it has the shape of a patch
B = np.linalg.inv(create_vandermonde(SIZE)).T.round(12)
G = create_vandermonde(3)
A_ROWS, A_COLUMNS, B_ROWS, B_COLUMNS = (tuple(map(tuple, matrix.tolist())) for matrix in (A, A.T, B, B.T))
FILTER_TRANSFORM = torch.from_numpy(np.kron(G, G)).float()

parallel_kernel = numba.njit(cache=True, parallel=True, **OPTIONS)
inline = numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, **OPTIONS)


@inline
def combine(weights: Any, vectors: Any) -> Any:
    """Return the weighted sum of `vectors`. The `weights` are constants, so zero terms compile away."""
    total = broadcast(0, LANE_COUNT)
    for k in range(SIZE):
        if weights[k] != 0:
            total = multiply_add(broadcast(weights[k], LANE_COUNT), vectors[k], total)
    return total


@inline
def multiply(matrix: Any, v: Any) -> Any:
    return (
        combine(matrix[0], v), combine(matrix[1], v), combine(matrix[2], v),
        combine(matrix[3], v), combine(matrix[4], v), combine(matrix[5], v),
    )  # fmt: skip


@inline
def load_line(rows: np.ndarray, first: int, step: int, channel: int) -> Any:
    return (
        load(rows, first, channel, LANE_COUNT),
        load(rows, first + step, channel, LANE_COUNT),
        load(rows, first + 2 * step, channel, LANE_COUNT),
        load(rows, first + 3 * step, channel, LANE_COUNT),
        load(rows, first + 4 * step, channel, LANE_COUNT),
        load(rows, first + 5 * step, channel, LANE_COUNT),
    )


@inline
def load_pixel(image: np.ndarray, y: int, x: int, channel: int) -> Any:
    if 0 <= y < image.shape[0] and 0 <= x < image.shape[1]:
        return load(image[y], x, channel, LANE_COUNT)
    return broadcast(0, LANE_COUNT)


@inline
def store_line(rows: np.ndarray, first: int, step: int, channel: int, vectors: Any) -> None:
    for k in range(SIZE):
        store(rows, first + k * step, channel, vectors[k])


@inline
def gather_image(matrix: Any, image: np.ndarray, patches: np.ndarray, index: int) -> None:
    """Write M d M' for each patch d of `image` into `patches`, starting at patch number `index`."""
    step = len(patches) // SIZE**2
    for y in range(-1, image.shape[0] - 1, STRIDE):
        for x in range(-1, image.shape[1] - 1, STRIDE):
            for channel in range(0, image.shape[2], LANE_COUNT):
                for i in range(SIZE):
                    pixels = (
                        load_pixel(image, y + i, x, channel),
                        load_pixel(image, y + i, x + 1, channel),
                        load_pixel(image, y + i, x + 2, channel),
                        load_pixel(image, y + i, x + 3, channel),
                        load_pixel(image, y + i, x + 4, channel),
                        load_pixel(image, y + i, x + 5, channel),
                    )
                    store_line(patches, index + i * SIZE * step, step, channel, multiply(matrix, pixels))
                multiply_columns(matrix, patches, index, step, channel)
            index += 1


@inline
def scatter_image(matrix: Any, patches: np.ndarray, index: int, image: np.ndarray) -> None:
    """Add M p M' to `image` for each of its patches p, which start at `index` and are overwritten."""
    step = len(patches) // SIZE**2
    for y in range(-1, image.shape[0] - 1, STRIDE):
        for x in range(-1, image.shape[1] - 1, STRIDE):
            for channel in range(0, image.shape[2], LANE_COUNT):
                multiply_columns(matrix, patches, index, step, channel)
                for i in range(max(0, -y), min(SIZE, image.shape[0] - y)):
                    pixels = multiply(matrix, load_line(patches, index + i * SIZE * step, step, channel))
                    for k in range(SIZE):
                        add_pixel(image, y + i, x + k, channel, pixels[k])
            index += 1


@inline
def fill_image(image: np.ndarray, bias: np.ndarray) -> None:
    for y in range(image.shape[0]):
        for x in range(image.shape[1]):
            for channel in range(0, image.shape[2], LANE_COUNT):
                store(image[y], x, channel, load(bias, 0, channel, LANE_COUNT))


@inline
def add_pixel(image: np.ndarray, y: int, x: int, channel: int, vector: Any) -> None:
    if 0 <= x < image.shape[1]:
        total = multiply_add(broadcast(1, LANE_COUNT), vector, load(image[y], x, channel, LANE_COUNT))
        store(image[y], x, channel, total)


@inline
def multiply_columns(matrix: Any, patches: np.ndarray, index: int, step: int, channel: int) -> None:
    for j in range(SIZE):
        column = load_line(patches, index + j * step, SIZE * step, channel)
        store_line(patches, index + j * step, SIZE * step, channel, multiply(matrix, column))


# These are not closures over the matrix, because Numba can confuse cached closures of one function.
@parallel_kernel
def gather_inputs(images: np.ndarray, patches: np.ndarray, patches_per_image: int) -> None:
    for index in numba.prange(len(images)):
        gather_image(B_ROWS, images[index], patches, index * patches_per_image)


@parallel_kernel
def gather_output_gradients(images: np.ndarray, patches: np.ndarray, patches_per_image: int) -> None:
    for index in numba.prange(len(images)):
        gather_image(A_ROWS, images[index], patches, index * patches_per_image)


@parallel_kernel
def scatter_outputs(
    images: np.ndarray, patches: np.ndarray, patches_per_image: int, bias: np.ndarray
) -> None:
    for index in numba.prange(len(images)):
        fill_image(images[index], bias)
        scatter_image(A_COLUMNS, patches, index * patches_per_image, images[index])


@parallel_kernel
def scatter_input_gradients(
    images: np.ndarray, patches: np.ndarray, patches_per_image: int, zeros: np.ndarray
) -> None:
    for index in numba.prange(len(images)):
        fill_image(images[index], zeros)
        scatter_image(B_COLUMNS, patches, index * patches_per_image, images[index])


def create_patches(gather: Callable[..., None], images: Tensor) -> Tensor:
    """Return the transformed patches of channels-last `images`, with shape (36, count + 1, channels).

    The extra row keeps the stride from being a power of two, at which the 36 values of a patch would compete
    for one cache set.
    """
    patches = images.new_empty(SIZE**2, len(images) * count_patches(images) + 1, images.shape[3])
    patches[:, -1] = 0
    launch_kernel(gather, images, patches)
    return patches


def count_patches(images: Tensor) -> int:
    """Return the number of patches in each of `images`."""
    return math.ceil(images.shape[1] / STRIDE) * math.ceil(images.shape[2] / STRIDE)


def launch_kernel(
    kernel: Callable[..., None], images: Tensor, patches: Tensor, *arguments: np.ndarray
) -> None:
    """Run `kernel` on torch's thread count. With OpenMP, Numba and torch share their threads."""
    thread_count = torch.get_num_threads()
    with launch_lock:
        numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
        if torch.get_num_threads() != thread_count:  # starting Numba's pool resets OpenMP's count
            torch.set_num_threads(thread_count)
        kernel(images.numpy(), patches.flatten(0, 1).numpy(), count_patches(images), *arguments)


def iter_chunks(*batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
    size = math.ceil(CHUNK_PATCH_COUNT / count_patches(batches[0])) * torch.get_num_threads()
    return zip(*(batch.detach().split(size) for batch in batches), strict=True)


class Convolution(torch.autograd.Function):
    """Convolves channels-last `images` with transformed `filters` of shape (36, inputs, outputs)."""

    @staticmethod
    def forward(context: Any, images: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
        context.save_for_backward(images, filters)
        outputs = images.new_empty(*images.shape[:3], len(bias))
        for chunk, output in iter_chunks(images, outputs):
            products = create_patches(gather_inputs, chunk).bmm(filters)
            launch_kernel(scatter_outputs, output, products, bias.detach()[None].numpy())
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, output_gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        images, filters = context.saved_tensors
        image_gradients = torch.empty_like(images)
        filter_gradients = filters.new_zeros(filters.mT.shape)
        zeros = np.zeros((1, images.shape[3]), np.float32)
        output_gradients = output_gradients.contiguous()
        for chunk, output_gradient, image_gradient in iter_chunks(images, output_gradients, image_gradients):
            patches = create_patches(gather_output_gradients, output_gradient)
            launch_kernel(scatter_input_gradients, image_gradient, patches.bmm(filters.mT), zeros)
            filter_gradients.baddbmm_(patches.mT, create_patches(gather_inputs, chunk))
        return image_gradients, filter_gradients.mT, output_gradients.sum((0, 1, 2))


def convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return `torch.conv2d(x, weight, bias, padding=1)` for a 3 x 3 `weight`, in channels-last layout."""
    output_count, input_count = weight.shape[:2]
    filters = FILTER_TRANSFORM @ weight.permute(2, 3, 0, 1).reshape(9, -1)
    images = x.permute(0, 2, 3, 1).contiguous()
    return Convolution.apply(images, filters.view(-1, output_count, input_count).mT, bias).permute(0, 3, 1, 2)
