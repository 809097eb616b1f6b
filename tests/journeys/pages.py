"""Running the shell commands of a page of the manual, as a reader would."""

import os
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.conftest import CLINIGATE
from tests.manual import examples


def run_page(page, folder, heading=None, changes=(), **variables):
    """On a free port. Returns what they print, which is also left in `folder / "printed"`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = "".join(examples(page, "sh", heading))
    for old, new in (("8000", str(port)), *changes):
        script = script.replace(old, new)
    path = f"{Path(CLINIGATE).parent}:{os.environ['PATH']}"
    environment = os.environ | variables | {"PATH": path, "no_proxy": "127.0.0.1"}
    with (folder / "printed").open("w") as printed:
        shell = subprocess.Popen(
            ["sh", "-ec", script], cwd=folder, env=environment, stdout=printed, start_new_session=True
        )
    try:
        assert shell.wait(900) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGTERM)
    return (folder / "printed").read_text()
