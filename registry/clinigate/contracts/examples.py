"""A request that a person can paste into a shell."""

import json
import shlex
from typing import Any


def curl_line(address: str, key: str, body: dict[str, Any], route: str = "/predict") -> str:
    url, data = shlex.quote(f"{address.rstrip('/')}{route}"), shlex.quote(json.dumps(body))
    return f"""curl -s {url} -H "Authorization: Bearer {key}" -H 'Content-Type: application/json' -d {data}"""
