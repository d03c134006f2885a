import logging
import socket
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from plmdb.errors import PlmdbError, UsageError, require
from plmdb.options import SERVER_HOST, SERVER_PORT, StrPath, path_list
from plmdb.parallel import Workers
from plmdb.server.catalogue import load_targets
from plmdb.server.jobs import Jobs

log = logging.getLogger("plmdb")

_MOST_CONNECTIONS = 128


def _listening(host: str, port: int) -> socket.socket:
    if not 0 <= port < 2**16:
        raise UsageError("--port must be from 0 to 65535")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise PlmdbError(f"{host}, port {port}: {error.strerror}; choose another --port or --host") from error


def serve(
    targets: StrPath | Sequence[StrPath],
    *,
    host: str = SERVER_HOST,
    port: int = SERVER_PORT,
    allow_host: Sequence[str] = (),
    presets: Sequence[str] = (),
    model: str | None = None,
    query_model: str | None = None,
    gpu: bool | None = None,
    threads: int | None = None,
) -> None:
    """Serve a search page and a JSON interface for these databases, until it is stopped."""
    require("starlette", "server")
    uvicorn = require("uvicorn", "server")
    from plmdb.server.app import application

    workers, keywords = Workers(threads), {"model": model, "query_model": query_model, "gpu": gpu}
    with ExitStack() as stack:
        listener = stack.enter_context(_listening(host, port))
        with workers.working():
            served = load_targets(path_list(targets), presets, keywords, workers)
        for name, target in served.items():
            log.info("%s: presets %s", name, ", ".join(target.pipelines))
        jobs = stack.enter_context(Jobs(Path(stack.enter_context(tempfile.TemporaryDirectory())), workers))
        app = application(served, jobs, {name.lower() for name in ("localhost", host, *allow_host)})
        log.info("Serving on http://%s:%d/", f"[{host}]" if ":" in host else host, listener.getsockname()[1])
        stack.callback(log.setLevel, log.level)
        log.setLevel(max(log.getEffectiveLevel(), logging.WARNING))  # no progress bars
        settings = {"lifespan": "off", "ws": "none", "log_level": "warning", "timeout_graceful_shutdown": 2}
        uvicorn.Server(uvicorn.Config(app, limit_concurrency=_MOST_CONNECTIONS, **settings)).run([listener])
