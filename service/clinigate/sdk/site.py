"""Opening a site."""

from pathlib import Path

from clinigate.contracts.settings import Settings
from clinigate.registry import Registry
from clinigate.store.database import Store

Home = Path | str | None


def site_settings(home: Home = None) -> Settings:
    return Settings.read() if home is None else Settings.read(home=Path(home))


def open_registry(home: Home = None) -> Registry:
    return Registry(Store(site_settings(home)))
