"""The words that files use for missing, yes and no."""

import re
import unicodedata

from clinigate.contracts.spelling import fold

BLANKS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "(null)", "\\n", "?", ".", "-", "--", "---"}
    | {"\N{EN DASH}", "\N{EM DASH}", "missing", "(missing)", "(blank)"}
    | {"#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!"}
)
# These say something about a patient, so a subgroup keeps them as levels. They are never a value.
UNKNOWNS = frozenset(
    {"none", "unknown", "unk", "not known", "not recorded", "not available", "not done", "pending"}
    | {"not assessed", "not stated", "no data", "indeterminate", "tbd", "censored"}
    | {"lost to follow-up", "lost to follow up", "ltfu"}
)
MISSING = BLANKS | UNKNOWNS
TRUTHS = dict.fromkeys(("1", "true", "t", "yes", "y"), 1.0) | dict.fromkeys(
    ("0", "false", "f", "no", "n"), 0.0
)


def label_key(label: str) -> str:
    """A label whatever its case, spacing or closing full stop, and even if a spreadsheet made 1 into 1.0."""
    key = re.sub(r"(?<=[a-z]{2})\.$", "", fold(unicodedata.normalize("NFKC", label)))
    number = re.fullmatch(r"(-?\d+)[.,]0+", key)
    return number[1] if number else key


def is_numeral(cell: str) -> bool:
    """Whether a cell looks like a number, date or time, and so not like a heading."""
    return bool(re.fullmatch(r"[-+]?[.,]?\d[-+\d.,:/%\seET]*", cell.strip()))
