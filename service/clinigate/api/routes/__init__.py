"""The routes that Litestar serves, apart from those of jobs and outcomes."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name not in ("Open", "WithKey"):
        raise AttributeError(name)
    from clinigate.api.routes import open, reading

    return open.Open if name == "Open" else reading.WithKey
