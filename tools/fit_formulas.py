"""Fits the approximations that src/core/formulas_math.h uses, and prints their header.

python tools/fit_formulas.py | clang-format > src/core/formulas_coefficients.h
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander
from numpy.typing import NDArray

Array = NDArray[np.float64]

GELU_PIECES = 32
GELU_PIECE_WIDTH = 7 / 32
GELU_END = 15.0
ERF_END = 4.0


def nodes(low: float, high: float) -> Array:
    """Chebyshev points, which crowd at the ends as a minimax error's peaks do."""
    return (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(1000) + 0.5) / 1000)


def minimax(basis: Array, target: Array) -> Array:
    """Minimizes max |basis @ c - target| by Lawson's reweighted least squares."""
    norms = np.linalg.norm(basis, axis=0)
    weights = np.ones_like(target)
    for _ in range(200):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis / norms * root[:, None], target * root)[0] / norms
        weights *= np.abs(basis @ solution - target) + 1e-18
        weights /= weights.sum()
    return np.asarray(solution)


def rounded_minimax(basis: Array, target: Array) -> Array:
    """Rounds one coefficient at a time to float32, so that the others make up for it."""
    coefficients = []
    for column in range(basis.shape[1]):
        coefficients.append(float(np.float32(minimax(basis[:, column:], target)[0])))
        target = target - coefficients[-1] * basis[:, column]
    return np.array(coefficients)


def polynomial(x: Array, y: Array, degree: int, at_zero: float | None = None) -> Array:
    """The polynomial with the least relative error, lowest power first."""
    basis = polyvander(x, degree) / y[:, None]
    if at_zero is None:
        return rounded_minimax(basis, np.ones_like(y))
    return np.append(at_zero, rounded_minimax(basis[:, 1:], 1 - at_zero / y))


def rational(x: Array, y: Array, tolerance: Array, degree: int) -> tuple[Array, Array]:
    """P / Q with Q of the given degree and P of one less, for a relative tolerance."""
    denominator = np.ones(1)
    for _ in range(6):
        scale = 1 / (y * polyval(x, denominator) * tolerance)
        basis = np.hstack([polyvander(x, degree - 1), -y[:, None] * polyvander(x, degree)[:, 1:]])
        solution = rounded_minimax(basis * scale[:, None], y * scale)
        denominator = np.append(1, solution[degree:])
    return solution[:degree], denominator


def normal_tail(x: Array) -> Array:
    return np.array([math.erfc(value / math.sqrt(2)) / 2 for value in x])


def braces(values: Array) -> str:
    each: Callable[..., str] = braces if values.ndim > 1 else lambda v: f"{np.float32(v)!s}F"
    return "{" + ", ".join(map(each, values)) + "}"


def declare(comment: str, name: str, values: Array) -> None:
    extents = "".join(f"[{extent}]" for extent in values.shape)
    print(f"/// {comment}\nRANVIER_TABLE float {name}{extents} = {braces(values)};\n")


def main() -> None:
    print("#pragma once\n")
    print("// Minimax fits, lowest power first. Written by tools/fit_formulas.py.\n")
    print("// A GPU's code can read only the tables that are in its own memory.")
    print("#ifdef __CUDACC__\n#define RANVIER_TABLE __device__ constexpr")
    print("#else\n#define RANVIER_TABLE inline constexpr\n#endif\n")
    print("namespace ranvier::coefficients {\n")

    r = nodes(-0.35, 0.35)
    declare(
        "(exp(r) - 1) / r for |r| <= 0.35.", "expm1_ratio", polynomial(r, np.expm1(r) / r, 5, 1)
    )

    f = nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    fit = polynomial(f, np.log1p(f) / f, 8, 1)
    declare("log(1 + f) / f for 1 + f in [sqrt(1/2), sqrt(2)].", "log_ratio", fit)

    f = nodes(0, 1)
    declare("log(1 + f) / f for f in [0, 1].", "log1p_ratio", polynomial(f, np.log1p(f) / f, 9, 1))

    z = nodes(0, 0.03)
    series = np.asarray(polyval(z, 1 / np.arange(3, 31, 2)), np.float64)
    declare("(atanh(s) - s) / s^3 in s^2 <= 0.03.", "atanh_rest", polynomial(z, series, 3))

    z = nodes(0, 1)
    r = np.sqrt(z)
    declare("cos(r) in r^2 <= 1.", "cosine", polynomial(z, np.cos(r), 4, 1))
    declare("(sin(r) - r) / r^3 in r^2 <= 1.", "sine_rest", polynomial(z, np.sin(r) / r, 3, 1)[1:])

    ratio = np.vectorize(math.erf)(r) / r
    fit = rounded_minimax(polyvander(z, 6) / ratio[:, None], 1 - 1 / ratio)
    declare("erf(a) / a - 1 in a^2 <= 1.", "erf_excess", fit)

    a = nodes(1, ERF_END)
    erfc = np.vectorize(math.erfc)(a)
    fit = rounded_minimax(polyvander(a, 6) * erfc[:, None], np.log(erfc) * erfc)
    print(f"inline constexpr float erf_end = {ERF_END}F;\n")
    declare("log(1 - erf(a)) from 1 to the end, for the least error in erf.", "log_erfc", fit)

    a = nodes(0, GELU_END)
    tolerance = np.interp(a, [3, 3.3], [1, 50])
    numerator, denominator = rational(a, normal_tail(a) * np.exp(a * a / 2), tolerance, 4)
    print(f"inline constexpr float normal_tail_end = {GELU_END}F;\n")
    comment = "Over the next: exp(a^2 / 2) times the normal tail beyond a, from 0 to the end."
    declare(comment, "normal_tail_numerator", numerator)
    declare("Under the last.", "normal_tail_denominator", denominator)

    t = nodes(-GELU_PIECE_WIDTH / 2, GELU_PIECE_WIDTH / 2)
    pieces = [polynomial(t, normal_tail(k * GELU_PIECE_WIDTH + t), 5) for k in range(GELU_PIECES)]
    print(f"inline constexpr float normal_tail_piece_width = {GELU_PIECE_WIDTH}F;\n")
    comment = "The normal tail beyond k widths + t, for |t| up to half a width: [power of t][k]."
    declare(comment, "normal_tail_pieces", np.array(pieces).T)

    print("}  // namespace ranvier::coefficients")


if __name__ == "__main__":
    main()
