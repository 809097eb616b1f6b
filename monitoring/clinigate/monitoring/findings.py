"""From what the checks found to alerts: one for each problem, with its likely cause and what to do."""

from dataclasses import replace

from clinigate.monitoring.checks.spells import Problem, Timing
from clinigate.monitoring.history import History
from clinigate.monitoring.result import OVERALL, SLOPE, Cause, Finding

ACTIONS: dict[Cause, str] = {
    "blank feed": "Ask whoever runs the feed to restore it. Until then, these patients' scores are in doubt.",
    "unit change": (
        "Ask the laboratory or the feed's owner whether the unit changed, and have it converted or stated. "
        "Until then, scores are unreliable."
    ),
    "recoding": "Ask the source system's owner what the codes now mean, and map them to the model's.",
    "data feed": "Ask whoever runs the interface what changed at that time.",
    "case mix": (
        "Find out whether the patients or the way of measuring changed. If the change is real and lasting, "
        "validate the model again on recent patients."
    ),
    "model": (
        "Check that outcomes are recorded as before, then validate the model on recent patients, and have "
        "its clinical owner decide whether to recalibrate, roll back or stop it."
    ),
    "outcome feed": (
        "Send the missing outcomes, non-events included. If the feed has only events, import it with "
        "--events-only --complete-through DATE; if it is slow, state its reporting lag."
    ),
}
BROKEN: tuple[Cause, ...] = ("unit change", "blank feed", "recoding", "data feed")
JUDGED_ON_OUTCOMES = ("calibration", "discrimination")


def findings(problems: list[Problem], history: History) -> list[Finding]:
    """Those that hold come first, then the latest."""
    score = history.reference.score.name
    echoes = {("alert_rate", OVERALL): ("drift", score), ("calibration", SLOPE): ("discrimination", OVERALL)}
    found = [
        _finding(_explained(problem, problems, history), history)
        for problem in problems
        if not any(
            echoes.get((problem.kind, problem.subject)) == (other.kind, other.subject)
            and _covers(other.timing, problem.timing)
            for other in problems
        )
    ]
    return sorted(found, key=lambda at: (not at.holds, -at.raised_at.timestamp(), at.subject == score))


def _covers(cause: Timing, echo: Timing) -> bool:
    """Whether an alert was already open, and the other would add nothing to it now."""
    open_then = cause.raised_at <= echo.raised_at and (not cause.ended_at or echo.raised_at <= cause.ended_at)
    return open_then and (cause.ended_at is None or echo.ended_at is not None)


def _explained(problem: Problem, problems: list[Problem], history: History) -> Problem:
    """A change in the score or in performance is put down to a change in the inputs at the same time."""
    score, inputs = history.reference.score.name, history.reference.inputs
    of_score = problem.kind == "alert_rate" or (problem.kind, problem.subject) == ("drift", score)
    if not of_score and problem.kind not in JUDGED_ON_OUTCOMES:
        return problem
    beside = [other for other in problems if other is not problem and other.timing.overlaps(problem.timing)]
    # An input that broke long after the model began to slip is not why it slipped.
    beside = [
        other
        for other in beside
        if other.timing.since < history.rules.span(history.rules.window_of(problem.timing.raised_by))[1]
    ]
    changed = [other for other in beside if other.subject in inputs]
    if broken := sorted(
        (other for other in changed if other.cause in BROKEN), key=lambda at: BROKEN.index(at.cause)
    ):
        action = f"Mend {broken[0].subject} first, and see whether this ends with it."
        return replace(problem, cause=broken[0].cause, explanation=_follows(broken), action=action)
    if of_score and changed:
        return replace(problem, cause="case mix", explanation=_follows(changed))
    if of_score and problem.kind == "drift" and problem.cause == "case mix":
        if not inputs:
            return replace(
                problem, explanation="The patients have changed, or the model's maker has changed it."
            )
        explanation = "No watched input has moved far, so many have moved a little, or the model was changed."
        return replace(problem, explanation=explanation)
    groups = [
        other.subject
        for other in beside
        if other.kind == problem.kind and other.subject not in (OVERALL, SLOPE)
    ]
    if problem.subject == OVERALL and groups and not of_score:
        return replace(problem, explanation=f"It is mostly in {' and '.join(dict.fromkeys(groups))}.")
    return problem


def _follows(causes: list[Problem]) -> str:
    titles = list(dict.fromkeys(cause.title for cause in causes))
    return f"It probably follows from another alert: {'; '.join(titles[:3])}."


def _finding(problem: Problem, history: History) -> Finding:
    timing, since = problem.timing, history.local(problem.timing.since)
    when = f"From {since} until {history.local(timing.until)}" if timing.until else f"Since {since}"
    return Finding(
        kind=problem.kind,
        subject=problem.subject,
        window_start=history.rules.window_of(timing.raised_by),
        since=timing.since,
        raised_at=timing.raised_at,
        confirmed_at=timing.confirmed_at,
        ended_at=timing.ended_at,
        holds=timing.ended_at is None,
        title=problem.title,
        message=f"{when}, {problem.change}.",
        value=problem.value and round(problem.value, 3),
        expected=problem.expected and round(problem.expected, 3),
        cause=problem.cause,
        explanation=problem.explanation,
        action=problem.action or ACTIONS[problem.cause],
    )
