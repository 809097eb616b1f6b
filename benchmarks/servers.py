"""Starting a server, and loading it with wrk."""

import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import psutil

from benchmarks.harness import CLINIGATE, environment

SECONDS = 5
SCRIPT = """
local requests, turn = {}, 0
function init(args)
  local headers = {["Content-Type"] = "application/json", Authorization = "Bearer " .. args[2]}
  for body in io.lines(args[1]) do requests[#requests + 1] = wrk.format("POST", args[3], headers, body) end
end
function request() turn = turn % #requests + 1 return requests[turn] end
function done(summary, latency)
  local errors = summary.errors
  print("RESULT", summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
        errors.status + errors.connect + errors.read + errors.write + errors.timeout)
end
"""


def ours(port):
    return [CLINIGATE, "serve", "--port", port]


@contextmanager
def serving(command, home, key, body, send=None, path="/predict", risk=lambda answer: answer["risk"]):
    """It is ready once it has answered `body`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    with httpx.Client(base_url=address, headers={"Authorization": f"Bearer {key}"}, trust_env=False) as http:

        def ask(body):
            return risk((send(http, body) if send else http.post(path, json=body)).raise_for_status().json())

        started = time.perf_counter()
        with (home.parent / "servers.log").open("a") as log:
            process = psutil.Popen(
                list(map(str, command(port))), env=environment(home), stdout=log, stderr=log
            )
        try:
            while True:
                assert process.poll() is None, (home.parent / "servers.log").read_text()
                with suppress(httpx.TransportError if time.perf_counter() - started < 60 else ()):
                    ask(body)
                    break
                time.sleep(0.01)
            ready = time.perf_counter() - started
            yield {
                "process": process,
                "address": address,
                "path": path,
                "ask": ask,
                "ready": ready,
                "answered": 0,
            }
        finally:
            process.terminate()
            process.wait(40)


def load(server, folder, key, connections, seconds=SECONDS):
    """Send the lines of the file `bodies` in `folder`, round and round, as its `load.lua` says."""
    before = _cpu(server)
    wrk = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", folder / "load.lua", server["address"]]
    printed = subprocess.run(
        [*wrk, "--", folder / "bodies", key, server["path"]], capture_output=True, text=True, check=True
    ).stdout
    requests, microseconds, median, slowest, errors = map(float, re.search("RESULT(.*)", printed)[1].split())
    assert not errors, printed
    server["answered"] += requests
    return {
        "requests/s": requests / microseconds * 1e6,
        "median ms": median / 1000,
        "p99 ms": slowest / 1000,
        "CPU us each": (_cpu(server) - before) / requests * 1e6,
    }


def write_bodies(folder, lines):
    folder.mkdir(exist_ok=True)
    (folder / "bodies").write_text("\n".join(lines))
    (folder / "load.lua").write_text(SCRIPT)
    return folder


def footprint(server):
    resident = sum(process.memory_info().rss for process in _family(server))
    return {"ready in s": server["ready"], "resident MB": resident / 2**20}


def _family(server):
    return [server["process"], *server["process"].children(recursive=True)]


def _cpu(server):
    """Children that have ended count in their parent's time."""
    return sum(sum(process.cpu_times()[:4]) for process in _family(server))
