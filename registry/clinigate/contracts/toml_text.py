"""Writing TOML, which the standard library only reads."""

import json
from collections.abc import Collection, Iterator, Mapping
from datetime import date
from typing import Any


def toml_value(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    if isinstance(value, Mapping):
        return f"{{ {', '.join(_pairs(value))} }}"
    if isinstance(value, float):
        return repr(float(value)).removesuffix(".0")
    if isinstance(value, date):
        return value.isoformat()
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def toml_key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else toml_value(name)


def toml_document(fields: Mapping[str, Any]) -> str:
    """Plain keys, and then each table under its heading."""
    plain, tables = {}, []
    for name, value in fields.items():
        if isinstance(value, Mapping) and _are_tables(value.values()):
            tables += [(f"[{toml_key(name)}.{toml_key(key)}]", table) for key, table in value.items()]
        elif isinstance(value, Mapping):
            tables.append((f"[{toml_key(name)}]", value))
        elif isinstance(value, list | tuple) and _are_tables(value):
            tables += [(f"[[{toml_key(name)}]]", table) for table in value]
        else:
            plain[name] = value
    blocks = [[*_pairs(plain)], *([heading, *_pairs(table)] for heading, table in tables)]
    return "\n".join("\n".join(block) + "\n" for block in blocks if block)


def _are_tables(values: Collection[Any]) -> bool:
    return bool(values) and all(isinstance(value, Mapping) for value in values)


def _pairs(table: Mapping[str, Any]) -> Iterator[str]:
    return (f"{toml_key(name)} = {toml_value(value)}" for name, value in table.items())
