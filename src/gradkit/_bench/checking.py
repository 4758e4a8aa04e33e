"""Results against the reference, on a sample of their rows or columns."""

from typing import Any

import numpy as np

from gradkit import _accuracy
from gradkit._bench.data import Array
from gradkit._bench.problems import Call, Problem

# A peer that sums thousands of terms in 16 bits can be a tenth off. One that is this far off
# computes something else.
WRONG = 0.5


class WrongResultError(Exception):
    pass


class Checker:
    def __init__(self, call: Call, problem: Problem | None = None) -> None:
        """Without the call's problem, which knows how to sample it, all of a result is checked."""
        self._index: Any
        sample, self._index = problem.sample(call) if problem else (call, ...)
        (self._bound,) = _accuracy.bounds(sample.function, *sample.arrays, *sample.attributes)

    def _sampled(self, result: Any) -> Array:
        if hasattr(result, "detach"):
            return _accuracy.to_numpy(result[self._index])
        return np.asarray(np.asarray(result)[self._index])

    def share_of_bound(self, result: Any) -> float:
        return float(self._bound.ratios(self._sampled(result)).max(initial=0))

    def relative_error(self, result: Any) -> float:
        """The largest error over the largest exact value."""
        exact = self._bound.exact
        error = abs(self._sampled(result).astype(exact.dtype) - exact).max()
        return float(error / abs(exact).max()) if error else 0.0

    def require_exact(self, result: Any) -> None:
        if (share := self.share_of_bound(result)) > 1:
            raise WrongResultError(f"the error is {share:.3g} times the promised bound")

    def require_near(self, result: Any) -> bool:
        """Return whether a peer's result also keeps gradkit's bound."""
        if self.share_of_bound(result) <= 1:
            return True
        if not (error := self.relative_error(result)) < WRONG:
            raise WrongResultError(f"the result is off by {error:.0%}")
        return False
