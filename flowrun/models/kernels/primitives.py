"""Matrix products and tanh on tiles. BLAS is several times slower on matrices this narrow."""

from typing import Any

import numba
import numpy as np

from flowrun.models.kernels.simd import broadcast, load, multiply_add, store, sum_lanes

# Reordering sums lets LLVM vectorize them. The flags that assume finite values would hide a divergence.
OPTIONS = {"fastmath": {"contract", "reassoc", "nsz"}, "error_model": "numpy", "nogil": True}
kernel = numba.njit(cache=True, **OPTIONS)
# Reference counting is atomic, and would cost more than the arithmetic of a small product.
subroutine = numba.njit(_nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)

TILE_SIZE = 128
# Accumulators of these sizes fill 12 of the 16 registers of AVX2.
WIDE = 32
NARROW = 8
ZERO = np.float32(0)
HALF = np.float32(0.5)
ONE = np.float32(1)
# A minimax rational fit of tanh(x) / x as a function of x^2, highest power first.
TANH_NUMERATOR = tuple(np.array([1.1420346e-05, 0.002950245, 0.12924942, 1.0], np.float32))
TANH_DENOMINATOR = tuple(np.array([2.456718e-07, 0.00023856072, 0.023812361, 0.46258172, 1.0], np.float32))
TANH_LIMIT = np.float32(8.0)


@subroutine
def tanh(x: np.float32) -> np.float32:
    """Return tanh(x) to within 4e-7. Unlike a call to the C library, this vectorizes."""
    x = TANH_LIMIT if x > TANH_LIMIT else x
    x = -TANH_LIMIT if x < -TANH_LIMIT else x
    s = x * x
    p = TANH_NUMERATOR
    q = TANH_DENOMINATOR
    numerator = ((p[0] * s + p[1]) * s + p[2]) * s + p[3]
    return x * numerator / ((((q[0] * s + q[1]) * s + q[2]) * s + q[3]) * s + q[4])


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def create_tile(row_count: int) -> np.ndarray:
    return np.zeros((row_count, TILE_SIZE), np.float32)


@subroutine
def fill(tile: np.ndarray, value: float) -> None:
    for i in range(len(tile)):
        for j in range(0, TILE_SIZE, WIDE):
            store(tile, i, j, broadcast(value, WIDE))


@subroutine
def sigmoid(x: np.float32) -> np.float32:
    return HALF + HALF * tanh(HALF * x)


@subroutine
def add_scaled(a: np.ndarray, scale: float, b: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the first rows of a + scale * b."""
    for i in range(len(out)):
        for j in range(0, TILE_SIZE, WIDE):
            store(out, i, j, multiply_add(broadcast(scale, WIDE), load(b, i, j, WIDE), load(a, i, j, WIDE)))


@subroutine
def copy(source: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to the first rows of `source`."""
    for i in range(len(out)):
        for j in range(0, TILE_SIZE, WIDE):
            store(out, i, j, load(source, i, j, WIDE))


@subroutine
def multiply(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Set `out` to a[: len(out)] @ b[: a.shape[1]], three rows at a time."""
    last = len(out) - 1
    for i0 in range(0, len(out), 3):
        i1 = min(i0 + 1, last)
        i2 = min(i0 + 2, last)
        for j in range(0, TILE_SIZE, WIDE):
            sum0 = sum1 = sum2 = broadcast(0, WIDE)
            for k in range(a.shape[1]):
                row = load(b, k, j, WIDE)
                sum0 = multiply_add(broadcast(a[i0, k], WIDE), row, sum0)
                sum1 = multiply_add(broadcast(a[i1, k], WIDE), row, sum1)
                sum2 = multiply_add(broadcast(a[i2, k], WIDE), row, sum2)
            store(out, i0, j, sum0)
            store(out, i1, j, sum1)
            store(out, i2, j, sum2)


@subroutine
def add_products(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Add a @ b.T to `out`, whose shape says how many rows of `a` and of `b` to use."""
    row_count, column_count = out.shape
    for i in range(0, row_count, 3):
        rows = (i, min(i + 1, row_count - 1), min(i + 2, row_count - 1))
        for j in range(0, column_count, 3):
            columns = (j, min(j + 1, column_count - 1), min(j + 2, column_count - 1))
            zero = broadcast(0, NARROW)
            sums0 = sums1 = sums2 = (zero, zero, zero)
            for k in range(0, TILE_SIZE, NARROW):
                b0 = load(b, columns[0], k, NARROW)
                b1 = load(b, columns[1], k, NARROW)
                b2 = load(b, columns[2], k, NARROW)
                sums0 = accumulate(load(a, rows[0], k, NARROW), b0, b1, b2, sums0)
                sums1 = accumulate(load(a, rows[1], k, NARROW), b0, b1, b2, sums1)
                sums2 = accumulate(load(a, rows[2], k, NARROW), b0, b1, b2, sums2)
            add_sums(out, i, j, sums0)
            add_sums(out, i + 1, j, sums1)
            add_sums(out, i + 2, j, sums2)


@numba.njit(inline="always")
def accumulate(a: Any, b0: Any, b1: Any, b2: Any, sums: tuple[Any, ...]) -> tuple[Any, ...]:
    return multiply_add(a, b0, sums[0]), multiply_add(a, b1, sums[1]), multiply_add(a, b2, sums[2])


@numba.njit(inline="always")
def add_sums(out: np.ndarray, i: int, j: int, sums: tuple[Any, ...]) -> None:
    if i < len(out):
        for offset in range(min(3, out.shape[1] - j)):
            out[i, j + offset] += sum_lanes(sums[offset])
