"""Download a large file, and continue where an earlier attempt or run stopped."""

import http.client
import logging
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import tenacity

from plmdb.errors import PlmdbError
from plmdb.progress import progress
from plmdb.storage.atomic import named_disk_errors
from plmdb.storage.digests import fingerprint

log = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 120
_FAILURES = (OSError, EOFError, http.client.HTTPException)


def _may_pass(error: BaseException) -> bool:
    return (
        error.code >= 500 or error.code in (408, 429) if isinstance(error, HTTPError) else isinstance(error, _FAILURES)
    )


@tenacity.retry(
    retry=tenacity.retry_if_exception(_may_pass),
    stop=tenacity.stop_after_attempt(6),
    wait=tenacity.wait_exponential(),
    before_sleep=lambda state: log.warning("%s: the download broke off; trying again", state.args[0]),
    reraise=True,
)
def _fetch(address: str, folder: Path) -> Path:
    with urlopen(address, timeout=_TIMEOUT_SECONDS) as response:
        release = [response.headers.get(name) for name in ("Content-Length", "Last-Modified", "ETag")]
    # The start of one release must not be joined to the end of the next.
    path, size = folder / fingerprint(address, release) / address.rpartition("/")[2], int(release[0] or 0)
    held = path.stat().st_size if path.exists() and size else 0
    if held and held == size:
        return path
    with urlopen(
        Request(address, headers={"Range": f"bytes={held}-"} if held else {}), timeout=_TIMEOUT_SECONDS
    ) as response:
        is_continued = response.status == http.HTTPStatus.PARTIAL_CONTENT
        path.parent.mkdir(exist_ok=True)
        with (
            named_disk_errors(folder),
            path.open("ab" if is_continued else "wb") as file,
            progress(path.name, size or None, "bytes", file.tell()) as bar,
        ):
            while block := response.read(2**20):
                bar.update(file.write(block))
            if file.tell() < size:
                raise EOFError(f"{file.tell()} of {size} bytes came")
    return path


def download(address: str, folder: Path) -> Path:
    """The file, somewhere in `folder`."""
    try:
        return _fetch(address, folder)
    except (*_FAILURES, ValueError) as error:
        raise PlmdbError(
            f"{address}: the download failed ({error}); run the command again to continue it, or give --mirror"
        ) from error
