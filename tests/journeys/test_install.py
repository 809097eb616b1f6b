"""The package, installed away from the checkout with the newest libraries that it allows."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("route", ["wheel", "git"])
def test_the_demo_runs_from_an_install(route, tmp_path):
    python = tmp_path / "env" / "bin" / "python"
    if route == "wheel":
        run("uv", "build", "--out-dir", tmp_path, ROOT)
        run("uv", "venv", "--python", sys.executable, tmp_path / "env")
        run("uv", "pip", "install", "--python", python, *tmp_path.glob("*.whl"), cwd=tmp_path)
    else:
        run(sys.executable, "-m", "venv", tmp_path / "env")
        run(python, "-m", "pip", "install", "--no-compile", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    demo = run(python.with_name("clinigate"), "demo", "--no-serve", "--json", "--home", "demo", cwd=tmp_path)
    assert json.loads(demo)["verdicts"] == ["fail", "pass"]
    page = "from clinigate.api.reference.page import render; print(render([], ''))"
    assert "No model is in service" in run(python, "-c", page, cwd=tmp_path)
