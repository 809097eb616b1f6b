"""The words that files use for missing, yes and no."""

import re
import unicodedata

from clinigate.contracts.spelling import BLANKS as BLANKS
from clinigate.contracts.spelling import MISSING as MISSING
from clinigate.contracts.spelling import UNKNOWNS as UNKNOWNS
from clinigate.contracts.spelling import fold

TRUTHS = dict.fromkeys(("1", "true", "t", "yes", "y"), 1.0) | dict.fromkeys(
    ("0", "false", "f", "no", "n"), 0.0
)
_NOTHING = BLANKS - {"na", "-"}
_NEEDLESS_END = re.compile(r"(.*[a-z]{2})\.|(-?\d+)(?:[.,]0+)?(?:e\+00)?")


def label_key(label: str) -> str:
    """A label whatever its case, spacing or closing full stop, and even if a spreadsheet made 1 into 1.0."""
    key = fold(unicodedata.normalize("NFKC", label))
    parts = key.endswith((".", "0")) and _NEEDLESS_END.fullmatch(key)
    return parts[1] or parts[2] if parts else key


def meaning(label: str) -> str | float:
    """The same for every way to write yes, or no, or nothing. NA may be a real code."""
    key = label_key(label)
    return "" if key in _NOTHING else TRUTHS.get(key, key)


def is_numeral(cell: str) -> bool:
    """Whether a cell looks like a number, date or time, and so not like a heading."""
    return bool(re.fullmatch(r"[-+]?[.,]?\d[-+\d.,:/%\seET]*", cell.strip()))
