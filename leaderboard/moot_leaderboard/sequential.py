"""Intervals that cover the true value at every sample size at once, so that a study may grow until it is clear.

The boundary is Robbins's two-sided normal mixture, with an estimated variance: an asymptotic confidence sequence.
"""

import math

lazy from scipy.special import ndtr, ndtri, stdtrit

from moot_leaderboard.differences import ALPHA
from moot_leaderboard.paired import Estimate
from moot_leaderboard.resampling import FEW_DISAGREEMENTS

# The mixture's prior precision, in observations. With 2, the critical value is from 3.0 to 3.5 for 10 to 1,000
# observations, and 10 disagreements that all favour one side are significant.
MIXTURE_PRECISION = 2


def get_critical_value(observation_count: float) -> float:
    """Return the number of standard errors that replaces 1.96 after `observation_count` informative observations."""
    ratio = max(observation_count, 1) / MIXTURE_PRECISION
    return math.sqrt((1 + 1 / ratio) * math.log((1 + ratio) / ALPHA**2))


def to_sequential(difference: Estimate, bound: float = 1) -> Estimate:
    """Widen the interval of `difference`, which lies within ±`bound`, to that of the confidence sequence.

    The result contains the fixed-sample interval, so it never excludes a value that the latter includes.
    """
    assert difference.error is not None
    critical_value = get_critical_value(difference.nonzero_group_count)
    tail_probability = float(ndtr(-critical_value))
    margin = -float(stdtrit(difference.group_count - 1, tail_probability)) * difference.error
    if difference.nonzero_group_count < FEW_DISAGREEMENTS:
        # The normal approximation is poor here, so the exact sign-flip test decides whether 0 is excluded.
        assert difference.p is not None
        if difference.p < 2 * tail_probability:
            margin = min(margin, abs(difference.value) * critical_value / -float(ndtri(difference.p / 2)))
        else:
            margin = max(margin, abs(difference.value))
    low = min(difference.low, difference.value - margin)
    high = max(difference.high, difference.value + margin)
    return difference._replace(low=max(low, -bound), high=min(high, bound))
