"""Dates and times as people and databases write them."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Times:
    """Both arrays are datetime64[us], with NaT for a blank."""

    instant: NDArray[np.datetime64]
    """For order and durations: UTC if `zoned`, and otherwise the same as `local`."""
    local: NDArray[np.datetime64]
    """The wall clock, for periods."""
    zoned: bool = False

    def take(self, rows: Any) -> Self:
        local = self.local[rows]
        return replace(self, instant=self.instant[rows] if self.zoned else local, local=local)

    def require_same_clock(self, other: "Times") -> None:
        """Call before comparing two columns: refuses if only one has UTC offsets."""
        raise NotImplementedError
