"""Who is calling, and whether their role allows it."""

import asyncio
from collections.abc import Collection

from clinigate.api.problems import Problem
from clinigate.store.database import Store
from clinigate.store.keys import Key, Role, active_keys, key_hash

MAY_PREDICT: tuple[Role, ...] = ("predict", "admin")
MAY_READ_LOG: tuple[Role, ...] = ("analyst", "admin")


class Access:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._keys: dict[str, Key] = {}
        self._reading = asyncio.Lock()

    async def refresh(self) -> None:
        # One at a time, so that a slow read cannot put back a key that a later one saw revoked.
        async with self._reading:
            self._keys = await asyncio.to_thread(active_keys, self._store)

    async def caller(self, authorization: bytes, roles: Collection[Role] | None = None) -> Key:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            raise Problem(401, "Send `Authorization: Bearer KEY`, with a key from `clinigate keys create`.")
        sha256 = key_hash(key.strip())
        if sha256 not in self._keys:
            await self.refresh()  # it may have been made this second
        caller = self._keys.get(sha256)
        if caller is None:
            raise Problem(401, "This key is unknown or revoked. Make one with `clinigate keys create`.")
        if roles and caller.role not in roles:
            raise Problem(403, f"This key's role is {caller.role}; this route needs {' or '.join(roles)}.")
        return caller
