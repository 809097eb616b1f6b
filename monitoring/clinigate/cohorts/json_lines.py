"""JSON Lines: one object a line."""

import json
from collections.abc import Iterator
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json
from pydantic_core import from_json

from clinigate.cohorts.arrays import whole
from clinigate.cohorts.headers import MOST_COLUMNS
from clinigate.cohorts.sources import Block, TextFile, as_text
from clinigate.contracts.errors import BadInput


class JsonLines(TextFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        # Any line may bring a new key, or a new type for one.
        kinds: dict[str, set[type]] = {}
        for lines, _ in self._lines():
            records = [self._parse(number, line) for number, line in lines.items()]
            for keys, types in dict.fromkeys((tuple(r), tuple(map(type, r.values()))) for r in records):
                for key, kind in zip(keys, types, strict=True):
                    kinds.setdefault(key, set()).add(kind)
            # Python writes NaN and Infinity, which Arrow does not read.
            for record, line in zip(records, lines.values(), strict=True):
                if "NaN" in line or "Infinity" in line:
                    for key in (key for key, v in record.items() if isinstance(v, float) and not isfinite(v)):
                        kinds[key].add(str)
            if len(kinds) > MOST_COLUMNS:
                break
        typed = {key: _arrow_type(found - {type(None)}) for key, found in kinds.items()}
        self.header = tuple(typed)
        self._mixed = [key for key, kind in typed.items() if kind is None]
        self._schema = pa.schema({key: kind or pa.string() for key, kind in typed.items()})

    def _lines(self) -> Iterator[tuple[dict[int, str], float]]:
        done = 0
        with self.text() as (text, progress):
            while block := self.read_block(text):
                lines = block.removesuffix("\n").split("\n")
                if filled := {at: line for at, line in enumerate(lines, done + 1) if line.strip()}:
                    yield filled, progress()
                done += len(lines)

    def _parse(self, number: int, line: str) -> dict[str, Any]:
        try:
            if isinstance(record := from_json(line), dict):
                return record
        except ValueError:
            pass
        raise BadInput(
            f"{self.name}, line {number}: not a whole JSON object. JSON Lines has one object on each line, "
            "with no array round them and no commas between."
        )

    def _with_text(self, number: int, line: str) -> str:
        record = self._parse(number, line)
        for key in self._mixed:
            if (value := record.get(key)) is not None:
                record[key] = json.dumps(value) if isinstance(value, dict | list) else as_text(value)
        return json.dumps(record)

    def blocks(self) -> Iterator[Block]:
        for lines, progress in self._lines():
            texts = [self._with_text(*line) for line in lines.items()] if self._mixed else lines.values()
            data = "\n".join(texts).encode()
            try:
                table = arrow_json.read_json(
                    pa.py_buffer(data),
                    arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                    arrow_json.ParseOptions(explicit_schema=self._schema),
                )
            except pa.ArrowInvalid as error:
                raise BadInput(f"{self.name} cannot be read as JSON Lines ({error}). Correct it.") from None
            batch = pa.record_batch([whole(column) for column in table.columns], schema=self._schema)
            yield Block(batch, np.fromiter(lines, np.int64), progress, {})


def _arrow_type(kinds: set[type]) -> Any:
    """None where the values must first be made text."""
    for allowed, kind in (({str}, pa.string()), ({bool}, pa.bool_()), ({int}, pa.int64())):
        if kinds <= allowed:
            return kind
    return pa.float64() if kinds <= {int, float} else None
