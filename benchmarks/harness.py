"""Peers' environments, timing of whole processes, and the table of results."""

import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

HERE = Path(__file__).parent
CLINIGATE = Path(sys.executable).with_name("clinigate")
QUIET = {"DO_NOT_TRACK": "1", "ORT_DISABLE_TELEMETRY": "1", "NML_DISABLE_USAGE_LOGGING": "1"}
QUIET |= {"EVIDENTLY_DISABLE_TELEMETRY": "1"}
MONITORS = {
    "nannyml": ("nannyml==0.13.1", "statsmodels", "pandas<3", "pyarrow"),
    "evidently": ("evidently==0.7.23", "pandas<3", "pyarrow"),
}


def environment(home):
    return os.environ | QUIET | {"CLINIGATE_HOME": str(home)}


def peer_python(name, *requirements):
    """Each peer has an environment of its own, kept between runs."""
    uv, folder = os.environ.get("UV", "uv"), HERE / ".peers" / name
    subprocess.run([uv, "venv", "-q", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", folder, *requirements], check=True)
    return folder / "bin" / "python"


def timed(command, home):
    """One whole process. GNU time starts it, since a child of ours would inherit our peak memory."""
    started = time.perf_counter()
    done = subprocess.run(
        ["time", "-f", "%U %S %M", *map(str, command)], env=environment(home), capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    user, system, kilobytes = map(float, done.stderr.splitlines()[-1].split())
    return {"CPU s": user + system, "wall s": time.perf_counter() - started, "peak MB": kilobytes / 1024}


def race(title, commands, home, rounds=1):
    """Time each contender's command in turn, and report."""
    contenders = {name: partial(timed, command, home) for name, command in commands.items()}
    report(title, alternate(contenders, rounds))


def alternate(contenders, rounds):
    """Take turns, so that a slow spell of the machine falls on every contender."""
    results = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return results


def report(title, results):
    """Medians and, in brackets, the first contender over each other one, with that ratio's range."""
    ours = next(iter(results))
    print(f"\n{title}")
    for figure in results[ours][0]:
        series = {name: [turn[figure] for turn in turns] for name, turns in results.items()}
        for name, values in series.items():
            line = f"  {figure if name == ours else '':14}{name:24}{statistics.median(values):12,.2f}"
            if name != ours and all(values):
                ratios = [mine / theirs for mine, theirs in zip(series[ours], values, strict=True)]
                line += f"   ({statistics.median(ratios):.2f}; {min(ratios):.2f} to {max(ratios):.2f})"
            print(line, flush=True)
