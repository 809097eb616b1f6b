"""Taking outcomes, and saying which are due."""

from clinigate.api.outcomes.desk import OutcomeDesk

__all__ = ["OutcomeDesk"]
