"""The whole loop on two simulated hospitals, through the same functions that users call."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from clinigate import sdk
from clinigate.contracts.errors import BadInput, Refused
from clinigate.validation.result import Validation

MODEL = "readmission"
MIDYEAR, SECOND_HALF = date(2025, 6, 30), date(2025, 7, 1)
SITE = "Simulated local hospital"

Narrate = Callable[[str, str], None]
"""Takes the command that a step stands for, and what came of it."""


@dataclass(frozen=True)
class Demo:
    home: Path
    model: str
    version: int
    verdicts: list[str]
    report: Path
    key: str
    example: dict[str, Any]
    """A body for /predict."""


def demo(*, home: Path | str | None = None, narrate: Narrate = lambda command, result: None) -> Demo:
    """Train at one hospital; at another, be refused, fail, recalibrate, pass and go live.

    It never uses `$CLINIGATE_HOME`: `home` is a new or empty folder, by default a temporary one.
    """
    home = Path(home or tempfile.mkdtemp(prefix="clinigate-demo-")).absolute()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if any(home.iterdir()):
        raise BadInput(f"The demo needs a home of its own, and {home} is not empty. Name a new folder.")

    data = sdk.prepare_dataset("simulated-readmission", home / "data")
    local = data.local.path
    narrate(
        "datasets prepare simulated-readmission --out data",
        f"{data.development.rows:,} made-up discharges to develop on, and {data.local.rows:,} local ones.",
    )

    first = sdk.train(MODEL, data.development.path, home=home)
    narrate(
        f"train {MODEL} --data data/development.csv",
        f"Registered {first}, with a held-out AUC of {first.held_out.auc:.2f}.",
    )

    try:
        sdk.promote(str(first), "live", home=home)
    except Refused as refusal:
        narrate(f"models promote {first} --stage live", f"Refused. {refusal}")

    before = sdk.validate(local, model=str(first), until=MIDYEAR, site=SITE, out=home / "before", home=home)
    narrate(f"validate data/local.csv --model {first} --until {MIDYEAR} --out before", _verdict(before))

    repair = sdk.recalibrate(str(first), local, until=MIDYEAR, home=home)
    second = f"{MODEL}@{repair.version}"
    narrate(
        f"recalibrate {first} data/local.csv --until {MIDYEAR}",
        f"Registered {second}, corrected to local risk.",
    )

    after = sdk.validate(local, model=second, since=SECOND_HALF, site=SITE, out=home / "after", home=home)
    narrate(f"validate data/local.csv --model {second} --since {SECOND_HALF} --out after", _verdict(after))

    promotion = sdk.promote(second, "live", home=home)
    narrate(
        f"models promote {second} --stage live",
        f"{second} is live, with the validated threshold of {promotion.threshold}.",
    )

    return Demo(
        home=home,
        model=MODEL,
        version=promotion.version,
        verdicts=[before.verdict, after.verdict],
        report=home / "after" / "report.html",
        key=sdk.create_key("demo", "predict", home=home).key,
        example={"model": MODEL, "inputs": sdk.show_model(second, home=home).manifest.probes[0].inputs},
    )


def _verdict(result: Validation) -> str:
    auc, oe = result.overall.auc.estimate, result.overall.oe.estimate
    return f"{result.verdict.upper()}: AUC {auc:.2f}, O:E {oe:.2f}. {result.summary}"
