"""Applying a plan's eligibility rules."""

from typing import NamedTuple

import numpy as np

from clinigate.cohorts.arrays import Mask
from clinigate.cohorts.cells import mostly
from clinigate.cohorts.columns import Columns
from clinigate.cohorts.encoding import encode_input
from clinigate.contracts.eligibility import Eligibility
from clinigate.contracts.errors import BadInput
from clinigate.contracts.inputs import Input
from clinigate.contracts.spelling import fold, meaning


class Ruling(NamedTuple):
    outside: Mask
    """The rows that a rule turns away."""
    blank: Mask
    """The rows that have no value to judge, whether or not that turns them away."""


def apply_rule(columns: Columns, rule: Eligibility) -> Ruling:
    if spec := columns.layout.input(rule.column):
        return _apply_to_input(columns, rule, spec)
    cells = columns.cells(rule.column)
    if not rule.numeric:
        return Ruling(
            ~cells.each(rule.admits_label, bool), cells.each(lambda label: meaning(label) == "", bool)
        )
    numbers = columns.parse_numbers(cells).allowing("%")
    if mostly(numbers.unreadable, ~np.isnan(numbers.values)):
        raise cells.error(
            f"is not a number, which the rule '{rule}' needs. Use keep or drop.", numbers.unreadable
        )
    return Ruling(~rule.admits_number(numbers.values), np.isnan(numbers.values))


def _apply_to_input(columns: Columns, rule: Eligibility, spec: Input) -> Ruling:
    if rule.numeric and spec.levels:
        raise BadInput(f"The rule '{rule}' does not fit {spec.name}, which is {spec.expected}. Correct it.")
    encoded = encode_input(columns, spec)
    if rule.numeric:
        admitted = rule.admits_number(encoded.values)
    elif spec.numeric:
        numbers, rows = np.unique(encoded.values, return_inverse=True)
        admitted = np.array([rule.admits_label("" if np.isnan(n) else f"{n:g}") for n in numbers])[rows]
    else:
        known = {"", *map(fold, spec.labels)}
        if unknown := [label for label in rule.keep or rule.drop if fold(label) not in known]:
            raise BadInput(f"The rule '{rule}' names '{unknown[0]}', but {spec.name} is {spec.expected}.")
        levels = np.nan_to_num(encoded.values, nan=-1).astype(np.intp)
        admitted = np.array([rule.admits_level(label) for label in (*spec.labels, "")])[levels]
    # A bad value, such as an age of -999, shows nothing about eligibility: it counts as unscored.
    unknowable = encoded.unreadable | (encoded.impossible & (encoded.values < 0))
    return Ruling(~admitted & ~unknowable & ~(encoded.missing & spec.required), encoded.missing)
