"""What the OpenAPI document and /docs say of a route."""

from typing import NamedTuple

from pydantic import BaseModel


class Route(NamedTuple):
    method: str
    path: str
    operation: str
    summary: str
    roles: str
    answer: type[BaseModel] | None
    failures: tuple[int, ...]
    body: type[BaseModel] | None = None
    media: str | None = None
    """Of the body if there is one, and otherwise of an answer that has no shape."""
    answer_media: str = "application/json"
    error: type[BaseModel] | None = None
    """A protocol's own shape for failures, sent as `answer_media` in place of a problem document."""
