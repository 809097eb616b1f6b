"""Warnings that come from what a version was built and validated for, rather than from one input."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clinigate.contracts.eligibility import Eligibility
from clinigate.contracts.inputs import Input
from clinigate.contracts.manifest import Manifest
from clinigate.contracts.spelling import fold, meaning


class Scope:
    def __init__(self, manifest: Manifest, rules: Sequence[Eligibility]) -> None:
        self._always = manifest.warnings
        self._inputs = manifest.inputs
        positions = {fold(spec.name): position for position, spec in enumerate(manifest.inputs)}
        self._rules = [(rule, positions.get(fold(rule.column))) for rule in rules]

    def warnings(self, row: Sequence[float], attributes: Mapping[str, Any] | None) -> list[str]:
        if not self._rules:
            return self._always
        named = {fold(name): value for name, value in (attributes or {}).items()}
        warnings = list(self._always)
        for rule, position in self._rules:
            if position is None:
                admitted = _admits(rule, named.get(fold(rule.column)))
            else:
                admitted = _admits_input(rule, self._inputs[position], row[position])
            if admitted is None:
                warnings.append(rule.unchecked_warning)
            elif not admitted:
                warnings.append(rule.outside_warning)
        return warnings

    def column_warnings(
        self, rows: NDArray[np.float64], attributes: Mapping[str, Sequence[Any]]
    ) -> list[list[str]]:
        """For each row, with a list for each attribute."""
        if not self._rules:
            return [self._always] * len(rows)
        return [
            self.warnings(row, {name: column[place] for name, column in attributes.items()})
            for place, row in enumerate(rows.tolist())
        ]


def _admits_input(rule: Eligibility, spec: Input, encoded: float) -> bool | None:
    if math.isnan(encoded):
        return None
    return (
        rule.admits_level(spec.labels[int(encoded)])
        if spec.labels and not rule.numeric
        else _admits(rule, encoded)
    )


def _admits(rule: Eligibility, value: Any) -> bool | None:
    """None where the value cannot tell."""
    if value is None or meaning(str(value)) == "":
        return None
    if not rule.numeric:
        return rule.admits_label(f"{value:.15g}" if isinstance(value, float) else str(value))
    try:
        return bool(rule.admits_number(float(value)))
    except (ValueError, OverflowError):
        return None
