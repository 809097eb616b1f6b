"""A recipe: everything that training needs to know, in a short TOML file."""

from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError, field_validator

from clinigate.contracts.documents import describe
from clinigate.contracts.errors import BadInput
from clinigate.contracts.inputs import Input
from clinigate.contracts.manifest import Specification
from clinigate.training.learners import LEARNERS

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("recipes").glob("*.toml"))}


class Recipe(Specification):
    learner: str = "logistic"
    seed: int = Field(0, ge=0, lt=2**31)

    @field_validator("learner")
    @classmethod
    def _known_learner(cls, learner: str) -> str:
        if learner not in LEARNERS:
            raise ValueError(f"there is no learner '{learner}'; use one of: {', '.join(LEARNERS)}")
        return learner

    @field_validator("inputs", mode="before")
    @classmethod
    def _one_table_each(cls, inputs: Any) -> Any:
        """Read `[inputs.age]` tables, so that a fault is reported by the input's name and not its place."""
        if not isinstance(inputs, dict):
            return inputs
        return [_named_input(name, fields) for name, fields in inputs.items()]

    def overridden(self, **options: str | int | None) -> "Recipe":
        given = {option: value for option, value in options.items() if value is not None}
        return self.parse(dict(self) | given, "Cannot use this option")


def _named_input(name: str, fields: Any) -> Input:
    if not isinstance(fields, dict):
        raise ValueError(f"write {name} as a table, [inputs.{name}], with at least a `type`")
    try:
        return Input.model_validate(fields | {"name": name})
    except ValidationError as error:
        raise ValueError(f"in [inputs.{name}], {describe(error)}") from None


def recipe_path(recipe: str | Path) -> Path:
    """The file of a built-in recipe's name, or of a path."""
    path = BUILT_IN.get(str(recipe), Path(recipe))
    if not path.is_file():
        raise BadInput(f"'{recipe}' is neither a TOML file nor a built-in recipe ({', '.join(BUILT_IN)}).")
    return path


def load_recipe(recipe: str | Path | Recipe) -> Recipe:
    return recipe if isinstance(recipe, Recipe) else Recipe.from_toml(recipe_path(recipe))
