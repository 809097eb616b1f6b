"""Immutable versions, their validations, and the decisions that put one in front of patients."""

from clinigate.registry.validations import Validation
from clinigate.registry.versions import Registry, Version

__all__ = ["Registry", "Validation", "Version"]
