"""The server's addresses, and who may use them."""

import asyncio
import ipaddress
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from plmdb.errors import PlmdbError
from plmdb.server import downloads, requests
from plmdb.server.catalogue import ServedTarget
from plmdb.server.jobs import BusyError, Job, Jobs
from plmdb.server.requests import TooLargeError
from plmdb.writers.html import html_report

_PRIVATE = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'self'",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_UPLOAD_SECONDS = 60


def _refusal(_: Request, error: Exception) -> Response:
    match error:
        case BusyError():
            return JSONResponse({"error": "the server is busy; try again shortly"}, 503, {"Retry-After": "2"})
        case HTTPException():
            return JSONResponse({"error": error.detail}, error.status_code)
        case _:
            message = str(error).encode(errors="replace").decode()
            return JSONResponse({"error": message}, 413 if isinstance(error, TooLargeError) else 400)


def _is_trusted(headers: Headers, names: Collection[str]) -> bool:
    """Another site's page must not reach it, not even by pointing that site's name here."""
    with suppress(ValueError):
        host = headers.get("host", "")
        name = urlsplit(f"//{host}").hostname or ""
        if name not in names:
            ipaddress.ip_address(name)
        return "origin" not in headers or urlsplit(headers["origin"]).netloc == host
    return False


def _guarded(app: ASGIApp, names: Collection[str]) -> ASGIApp:
    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = {"error": "this Host or Origin is not the server's; its owner can add a name with --allow-host"}
        await (app if _is_trusted(Headers(scope=scope), names) else JSONResponse(refusal, 403))(scope, receive, send)

    return guard


async def _body(request: Request) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "send JSON, with Content-Type: application/json")
    too_large = TooLargeError(
        f"a request may have {requests.MOST_BYTES // 2**20} MB; split it, or use plmdb easy-search"
    )
    if int(request.headers.get("content-length", 0)) > requests.MOST_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > requests.MOST_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"a request must arrive within {_UPLOAD_SECONDS} s") from None
    return bytes(body)


class _Routes:
    def __init__(self, targets: Mapping[str, ServedTarget], jobs: Jobs) -> None:
        self._targets, self._jobs = targets, jobs
        self._page = Path(__file__).with_name("page.html").read_bytes()
        self._parsing = asyncio.Semaphore(2)  # it needs several times a request's size

    async def page(self, _: Request) -> Response:
        return HTMLResponse(self._page, headers=_PRIVATE)

    async def about(self, _: Request) -> Response:
        targets = [
            {"name": name, "proteins": len(target.holdings.sequences), "presets": list(target.pipelines)}
            for name, target in self._targets.items()
        ]
        limits = {"bytes": requests.MOST_BYTES, "queries": requests.MOST_QUERIES}
        return JSONResponse({"targets": targets, "limits": limits, "jobs": self._jobs.unfinished}, headers=_PRIVATE)

    async def _submitted(self, request: Request) -> Job:
        body = await _body(request)
        async with self._parsing:
            self._jobs.check_room()
            return self._jobs.add(await run_in_threadpool(requests.submission, body, self._targets))

    async def submit(self, request: Request) -> Response:
        job = await self._submitted(request)
        return JSONResponse(job.status(), 202, {"Location": f"jobs/{job.id}"})

    def _once(self, job: Job) -> Iterator[bytes]:
        try:
            yield from downloads.as_json(job)
        finally:
            self._jobs.remove(job)

    async def search(self, request: Request) -> Response:
        """The job lasts only as long as the connection."""
        job = await self._submitted(request)
        hanging_up: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
        await asyncio.wait([hanging_up, asyncio.wrap_future(job.finished)], return_when=asyncio.FIRST_COMPLETED)
        hanging_up.cancel()
        if job.state != "done":
            self._jobs.remove(job)
            raise HTTPException(500, job.error)
        return StreamingResponse(self._once(job), media_type="application/json", headers=_PRIVATE)

    def _job(self, request: Request) -> Job:
        if not (job := self._jobs.find(request.path_params["job"])):
            raise HTTPException(404, "this job has expired, or was cancelled; search again")
        return job

    def status(self, request: Request) -> Response:
        job = self._job(request)
        if request.method == "DELETE":
            self._jobs.remove(job)
            return Response(status_code=204)
        return JSONResponse(job.status(), headers=_PRIVATE)

    def download(self, request: Request) -> Response:
        job = self._job(request)
        a3m = (downloads.as_a3m, "text/plain", "hits.a3m")
        forms = {
            "hits": (downloads.as_json, "application/json", ""),
            "report": (lambda job: html_report(job.rows()), "text/html", ""),
            "table": (downloads.as_table, "text/tab-separated-values", "hits.m8"),
            "a3m": a3m if job.count == 1 else (downloads.as_a3m_archive, "application/zip", "hits.a3m.zip"),
        }
        if request.path_params["form"] not in forms:
            raise HTTPException(404, f"a job has {', '.join(forms)}")
        if job.state != "done":
            raise HTTPException(409, job.error or "this job is not done yet")
        content, media_type, name = forms[request.path_params["form"]]
        saved = {"Content-Disposition": f'attachment; filename="{name}"'} if name else {}
        return StreamingResponse(content(job), media_type=media_type, headers=_PRIVATE | saved)


def application(targets: Mapping[str, ServedTarget], jobs: Jobs, names: Collection[str]) -> ASGIApp:
    """It answers to these host `names`, and to any numeric address."""
    own = _Routes(targets, jobs)
    routes = [
        Route("/", own.page),
        Route("/api/server", own.about),
        Route("/api/search", own.search, methods=["POST"]),
        Route("/api/jobs", own.submit, methods=["POST"]),
        Route("/api/jobs/{job}", own.status, methods=["GET", "DELETE"]),
        Route("/api/jobs/{job}/{form}", own.download),
    ]
    refusals = dict.fromkeys([PlmdbError, BusyError, HTTPException], _refusal)
    return _guarded(Starlette(routes=routes, exception_handlers=refusals), names)
