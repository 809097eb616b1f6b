"""Where a model that was made elsewhere came from."""

from pydantic import Field

from clinigate.contracts.documents import Document


class Imported(Document):
    made_by: str = Field(max_length=100)
    """The library or converter, as the file names it."""
    sha256: str = Field(pattern=r"^[0-9a-f]{64}$")
    """Of the model as it was given, with its weights."""
    development_auc: float | None = Field(None, gt=0.5, le=1)
    """As its maker states it."""
    vouched: str | None = None
    """Why a graph of a kind that holds its training rows holds no patient's."""
    unchecked: str | None = None
    """Why its results were never compared with the original's."""
