"""Tests and intervals from standard errors: the exam's part, and the part from variation between runs."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.special import ndtri, stdtr, stdtrit

from moot_leaderboard.metrics import Floats
from moot_leaderboard.resampling import Z

ALPHA = 0.05
type Reals = float | NDArray[Any]


def combine(exam_error: Reals, *spreads: tuple[Reals, Reals]) -> tuple[Floats, Floats]:
    """The whole standard error and Satterthwaite's degrees of freedom.

    Each of `spreads` is a row's standard error over its runs, and the number of those runs.
    """
    variance = np.square(exam_error) + sum(np.square(error) for error, _ in spreads)
    doubt = sum(np.square(np.square(error)) / np.maximum(np.subtract(runs, 1), 1) for error, runs in spreads)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(np.sqrt(variance)), np.where(np.greater(doubt, 0), variance**2 / doubt, np.inf)


def reach(error: Reals, freedom: Reals) -> Floats:
    """Half the width of the 95% interval."""
    quantiles = np.full(np.shape(freedom), Z)
    if (few := np.isfinite(freedom)).any():
        quantiles[few] = stdtrit(np.asarray(freedom)[few], 1 - ALPHA / 2)
    return np.asarray(quantiles * error)


def z_scores(difference: Floats, error: Floats, freedom: Floats) -> Floats:
    """The normal deviates with the same p-values. SciPy, which is slow to import, is only for rows of several runs."""
    with np.errstate(divide="ignore", invalid="ignore"):
        z = np.atleast_1d(np.where(difference == 0, 0, np.abs(difference) / error))
    if (few := np.isfinite(np.atleast_1d(freedom))).any():
        z[few] = -ndtri(stdtr(np.atleast_1d(freedom)[few], -z[few]))
    return z


def p_values(difference: Floats, error: Floats, freedom: Floats) -> Floats:
    """Two-sided."""
    z = z_scores(difference, error, freedom)
    return np.fromiter(map(math.erfc, (z / math.sqrt(2)).ravel().tolist()), np.float64).reshape(z.shape)


def holm(z: Floats, tests: int) -> NDArray[np.bool_]:
    """Which z-scores are significant by Holm's method. Each line is a family of so many `tests`, padded with zeros."""
    needed = [-NormalDist().inv_cdf(ALPHA / 2 / left) for left in range(tests, 0, -1)]
    ordered = np.sort(z, axis=1)[:, ::-1][:, :tests]
    passed = np.logical_and.accumulate(ordered > needed, axis=1)
    least = np.where(passed, ordered, np.inf).min(axis=1, initial=np.inf, keepdims=True)
    return np.asarray((z >= least) & passed[:, :1].any(axis=1, keepdims=True))
