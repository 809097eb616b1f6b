"""When two spellings mean the same thing."""

import re

BLANKS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "(null)", "\\n", "?", ".", "-", "--", "---"}
    | {"\N{EN DASH}", "\N{EM DASH}", "missing", "(missing)", "(blank)"}
    | {"#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!"}
)
# These say something about a patient, so a subgroup keeps them as levels. They are never a value.
UNKNOWNS = frozenset(
    {"none", "unknown", "unk", "not known", "not recorded", "not available", "not done", "pending"}
    | {"not assessed", "not stated", "no data", "indeterminate", "tbd", "tbc", "censored"}
    | {"not scored", "no score", "not calculated", "not measured", "not tested"}
    | {"lost to follow-up", "lost to follow up", "ltfu"}
)
MISSING = BLANKS | UNKNOWNS
_AS_TYPED = str.maketrans({"\N{GREEK SMALL LETTER MU}": "u", "\N{SUPERSCRIPT TWO}": "2", "^": "", ",": "."})


def fold(text: str) -> str:
    """A level or code, whatever its case and spacing."""
    return " ".join(text.casefold().split())


def fold_unit(unit: str) -> str:
    """A unit, whatever its case and however its micro sign, square or decimal mark was typed."""
    return "".join(unit.casefold().split()).translate(_AS_TYPED)


def fold_patient(patient_id: str) -> str:
    """A patient's id as it survives a spreadsheet, which drops leading zeros and may add `.0`."""
    digits = re.fullmatch(r"0*(\d+?)(?:\.0+)?", patient_id.strip())
    return digits[1] if digits else fold(patient_id)


def fold_id(given: str | int | None) -> str:
    """An id from a request, as a file's would be read: empty if it only says that there is none."""
    folded = "" if given is None else fold_patient(str(given))
    return "" if folded in MISSING else folded
