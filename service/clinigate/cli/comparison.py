"""The part of `clinigate train` that is for comparing learners."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clinigate.cli.options import option
from clinigate.cli.output import messages, print_table, say
from clinigate.contracts.progress import Progress

if TYPE_CHECKING:
    from clinigate.training.comparison.result import Comparison, Entry

Compare = Annotated[
    bool,
    typer.Option("--compare", help="Run every learner, and register the simplest that is close to the best."),
]
InputSet = Annotated[str | None, option("SET", "Use only one of the recipe's candidate sets of inputs.")]
Out = Annotated[
    Path | None, option("DIR", "With --compare, a folder for comparison.html and comparison.json.")
]


def logged(bar: Progress) -> Progress:
    """A comparison takes minutes, so where there is no terminal for a bar, each tenth gets a line."""

    def report(done: int, total: int | None) -> None:
        bar(done, total)
        if total and not messages.is_terminal and 10 * done // total > 10 * (done - 1) // total:
            messages.print(f"Comparing: {done} of {total} fits")

    return report


def describe(comparison: "Comparison") -> None:
    print_table(
        ["", "AUC (95% interval)", "Behind", "Gap", "Result"],
        _rows(
            comparison,
            lambda one: [
                one.auc.text(".3f"),
                _text(one.behind_best.estimate),
                _text(one.gap, "+z.3f"),
                comparison.status(one),
            ],
        ),
        f"{comparison.folds} folds by patient: {comparison.n:,} rows, {comparison.events:,} events",
    )
    say("Behind: the best AUC less this one. Gap: the AUC on its training rows less this one.", "dim")
    print_table(
        ["", "O:E", "Slope", "Brier", "Training (s)", "Scoring (µs a row)"],
        _rows(comparison, _calibration_and_time),
        "Calibration, and time on one core",
    )
    shares = next(one.learning_curve for one in comparison.learners if one.learning_curve)
    print_table(
        ["", *(f"{point.share:.0%}" for point in shares)],
        _rows(comparison, lambda one: [_text(point.auc) for point in one.learning_curve]),
        "Held-out AUC by share of the training patients",
    )
    if comparison.baselines:
        print_table(
            ["", "Rows", "AUC (95% interval)", "Behind the chosen model"],
            [
                [one.title, f"{one.n:,}", one.auc.text(".3f"), one.behind_chosen.text("z.3f")]
                for one in comparison.baselines
            ],
            "Published rules, on the same patients",
        )
    for note in comparison.notes:
        say(f"\n{note}", "yellow")
    say(f"\n{comparison.summary}\n")


def _rows(
    comparison: "Comparison", cells: Callable[["Entry"], list[str | None]]
) -> Iterator[Sequence[str | None]]:
    """Under a heading for each set of inputs, where there are several."""
    for name in comparison.input_sets:
        rows = [
            [one.title, *cells(one)] for one in comparison.learners if one.input_set == name and cells(one)
        ]
        if rows and len(comparison.input_sets) > 1:
            yield from ([""], [f"Inputs: {name}"])
        yield from rows


def _calibration_and_time(entry: "Entry") -> list[str | None]:
    return [
        _text(entry.oe.estimate, ".2f"),
        _text(entry.calibration.slope.estimate, ".2f"),
        _text(entry.brier.estimate, ".4f"),
        f"{entry.training_seconds:,.2f}",
        f"{entry.scoring_microseconds:,.1f}",
    ]


def _text(value: float | None, style: str = "z.3f") -> str | None:
    return None if value is None else format(value, style)
