"""Patient and encounter ids, as integer codes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Ids:
    codes: NDArray[np.int32]
    """From 0 to `count` - 1 with none unused, in subsets too. Each blank id has a code of its own."""
    keys: Any
    """An Arrow array of each code's id as `fold_patient` gives it; "" for a blank."""

    @property
    def count(self) -> int:
        return len(self.keys)

    @property
    def blank(self) -> NDArray[np.bool_]:
        """For each row, whether it had no id."""
        raise NotImplementedError

    def names(self) -> list[str]:
        """Each code's id as `fold_patient` gives it; "" for a blank."""
        raise NotImplementedError

    def among(self, ids: Iterable[str]) -> NDArray[np.bool_]:
        """For each row, whether its id is one of these. A blank never is."""
        raise NotImplementedError

    def codes_in(self, other: "Ids") -> NDArray[np.int32]:
        """For each row, the code that another file gives the same id, or -1. A blank matches nothing."""
        raise NotImplementedError

    def take(self, rows: Any) -> Self:
        raise NotImplementedError
