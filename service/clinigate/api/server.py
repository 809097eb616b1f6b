"""Listening on a port, with one worker or several."""

import logging
import multiprocessing
import os
import shutil
import signal
import socket
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import uvicorn
from litestar.types import ASGIApp
from uvicorn.supervisors import Multiprocess

from clinigate.api.app import MoreRoutes, create_app
from clinigate.api.metrics import SHARED_FOLDER
from clinigate.api.transport import OneWriteProtocol
from clinigate.contracts.errors import BadInput, ClinigateError
from clinigate.contracts.settings import Settings
from clinigate.inference.runtime import Device

BACKLOG = 2048
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(message)s"}},
    "filters": {"upgrades": {"()": "clinigate.api.server.QuietUpgrades"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain", "filters": ["upgrades"]}},
    "loggers": {
        "clinigate": {"handlers": ["stderr"], "level": "INFO"},
        "uvicorn": {"handlers": ["stderr"], "level": "WARNING"},
    },
}


class QuietUpgrades(logging.Filter):
    """Declining a client's offer of another protocol is no fault, and Java offers with every request."""

    def filter(self, record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith(("Unsupported upgrade", "No supported WebSocket"))


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError) as error:
        raise BadInput(
            f"Cannot listen on {host} port {port}: {error}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(
    settings: Settings, listener: socket.socket, workers: int, device: Device, more: Sequence[MoreRoutes]
) -> None:
    config = uvicorn.Config(
        partial(_worker_app if workers > 1 else create_app, settings, device, more),
        factory=True,
        workers=workers,
        lifespan="on",
        http=OneWriteProtocol,
        ws="none",
        backlog=BACKLOG,
        log_config=LOGGING,
        access_log=False,  # a careless client may put a patient's id in a URL
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=30,
    )
    if workers > 1:
        with tempfile.TemporaryDirectory(prefix="metrics-", dir=settings.home) as folder:
            os.environ[SHARED_FOLDER] = folder
            try:
                Multiprocess(config, sockets=[listener]).run()
            finally:
                del os.environ[SHARED_FOLDER]
        return
    server = uvicorn.Server(config)
    with suppress(KeyboardInterrupt):
        server.run(sockets=[listener])
    if not server.started:
        raise ClinigateError("The server did not start. The lines above say why.")


def _worker_app(settings: Settings, device: Device, more: Sequence[MoreRoutes]) -> ASGIApp:
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    return create_app(settings, device, more)


def _stop_with_parent() -> None:
    """Workers that outlived a killed parent would keep the port from the server that replaces it."""
    if parent := multiprocessing.parent_process():
        parent.join()
        shutil.rmtree(os.environ[SHARED_FOLDER], ignore_errors=True)
        signal.raise_signal(signal.SIGTERM)
