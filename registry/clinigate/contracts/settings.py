"""A site's settings, from `CLINIGATE_*` environment variables."""

from pathlib import Path

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CLINIGATE_", env_ignore_empty=True, frozen=True)

    home: Path = Field(Path("~/.clinigate"), validate_default=True)
    actor: str | None = None
    """The name that the audit trail records. By default, the operating system's user."""

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().absolute()
