"""`clinigate serve`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from clinigate import sdk
from clinigate.cli.options import Device
from clinigate.cli.output import say

app = typer.Typer()


def _option(setting: str, meaning: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=f"{meaning} Or CLINIGATE_{setting}.", **more)


@app.command()
def serve(
    host: Annotated[
        str | None, _option("LISTEN_HOST", "By default 127.0.0.1. Beyond this machine, it needs TLS.")
    ] = None,
    port: Annotated[
        int | None,
        _option("LISTEN_PORT", "By default 8000; 0 takes a free one.", min=0, max=65535, metavar="N"),
    ] = None,
    workers: Annotated[
        int | None, _option("WORKERS", "Processes that answer; by default 1.", min=1, max=64, metavar="N")
    ] = None,
    device: Annotated[
        Device | None,
        _option("DEVICE", "For image models. auto, the default, is CUDA where it works."),
    ] = None,
    tls_cert: Annotated[Path | None, _option("TLS_CERT", "Certificate and chain.", metavar="PEM")] = None,
    tls_key: Annotated[Path | None, _option("TLS_KEY", "Its private key.", metavar="PEM")] = None,
    tls_client_ca: Annotated[
        Path | None, _option("TLS_CLIENT_CA", "Take only clients with a certificate from it.", metavar="PEM")
    ] = None,
    behind_proxy: Annotated[
        bool | None,
        _option("BEHIND_PROXY", "Only a proxy that provides TLS can reach the port.", "--behind-proxy"),
    ] = None,
    public_url: Annotated[
        str | None, _option("PUBLIC_URL", "The server, as browsers reach it.", metavar="URL")
    ] = None,
    access_log: Annotated[
        bool | None, _option("ACCESS_LOG", "Log a line for each request.", "--access-log")
    ] = None,
    drain_seconds: Annotated[
        int | None,
        _option("DRAIN_SECONDS", "After SIGTERM, go on answering this long, unready.", min=0, metavar="N"),
    ] = None,
) -> None:
    """Answer /predict for every live and shadow model."""
    sdk.serve(
        host,
        port,
        workers=workers,
        device=device,
        tls_cert=tls_cert,
        tls_key=tls_key,
        tls_client_ca=tls_client_ca,
        behind_proxy=behind_proxy,
        public_url=public_url,
        access_log=access_log,
        drain_seconds=drain_seconds,
        on_device=lambda choice: _tell(f"Image models run on {choice.device}, since {choice.reason}."),
        on_listening=lambda address: _tell(listening(address)),
    )


def listening(address: str) -> str:
    return f"Listening on {address} (routes and examples: {address}/docs). Stop with Ctrl-C."


def _tell(news: str) -> None:
    """A log collector takes standard output and standard error together."""
    from clinigate.contracts import logs

    say(news if sys.stdout.isatty() else logs.line("info", news, terminal=False))
