"""When two spellings mean the same thing."""

import re


def fold(text: str) -> str:
    """A level or code, whatever its case and spacing."""
    return " ".join(text.casefold().split())


def fold_unit(unit: str) -> str:
    """A unit, whatever its case and however its micro sign was typed."""
    return "".join(unit.casefold().split()).replace("\N{GREEK SMALL LETTER MU}", "u")


def fold_patient(patient_id: str) -> str:
    """A patient's id as it survives a spreadsheet, which drops leading zeros and may add `.0`."""
    digits = re.fullmatch(r"0*(\d+?)(?:\.0+)?", patient_id.strip())
    return digits[1] if digits else fold(patient_id)
