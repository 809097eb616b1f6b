"""Registering other people's models."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from clinigate.contracts.errors import BadInput
from clinigate.registry import Version
from clinigate.registry.bundles import Bundle
from clinigate.registry.vendors import Description
from clinigate.sdk.site import Home, open_registry


def register_vendor(description: Path | str | Mapping[str, Any], *, home: Home = None) -> Version:
    """Register a model that Clinigate cannot run, from a TOML file or the same fields as a dict."""
    if isinstance(description, Mapping):
        manifest = Description.parse(description, "The description").manifest()
    else:
        manifest = Description.from_toml(Path(description)).manifest()
    registry, bundle = open_registry(home), Bundle.of(manifest, b"")
    for version in registry.versions(manifest.name):
        # A second copy would start with a clean record, and hide how often the model was tested.
        if version.sha256 == bundle.sha256:
            raise BadInput(
                f"This is already registered, as {version}. For a new version, change `vendor.release`."
            )
    return registry.add(bundle, manifest.name, "vendor")
