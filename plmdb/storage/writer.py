"""Write a layer so that it appears whole or not at all."""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.storage.atomic import move_into_place, named_disk_errors
from plmdb.storage.digests import fingerprint
from plmdb.storage.draft import Draft
from plmdb.storage.layer import LAYER_NAME, manifest_path, read_manifest
from plmdb.storage.locks import BusyError, lock_path, locked, remove_with_locks


def check_disk(folder: Path, needed: float) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise PlmdbError(
            f"{folder}: this needs {needed // 1e6 + 1:,.0f} MB, and {free // 10**6:,} MB are free; make room"
        )


def check_writable(database: Path) -> None:
    if not os.access(database, os.W_OK):
        raise PlmdbError(f"{database}: is read-only; work in a link to it, which plmdb lndb {database} NEW_DB makes")


def _folders(database: Path, name: str) -> list[Path]:
    pattern = re.compile(rf"{re.escape(name)}\.[0-9a-f]{{16}}")
    return [
        folder for folder in database.glob(f"{name}.*") if pattern.fullmatch(folder.name) and not folder.is_symlink()
    ]


def _publish(database: Path, name: str) -> None:
    """The second half of a commit. The next writer does it if this one is killed in between."""
    for final in [folder for folder in _folders(database, name) if (folder / "manifest").exists()]:
        (final / "checkpoint").unlink(missing_ok=True)
        move_into_place(final / "manifest", manifest_path(database, name))
    current = read_manifest(database, name)["folder"] if manifest_path(database, name).exists() else ""
    for old in _folders(database, name):
        if old.name != current:
            shutil.rmtree(old, ignore_errors=True)  # NFS keeps files that a reader still maps


def _remove_drafts(database: Path, name: str) -> None:
    """Unfinished work with other inputs or options is kept until now, so that a mistaken command cannot destroy it."""
    for folder in database.glob(f".{name}.*.draft"):
        shutil.rmtree(folder, ignore_errors=True)


def commit(draft: Draft, identity: str, version: int = 1, **facts: Any) -> None:
    """Publish the draft with the fingerprint `identity`, in place of any earlier layer.

    `version` is the oldest format that has such layers, so that earlier releases read all that they can.
    """
    final = draft.database / f"{draft.name}.{secrets.token_hex(8)}"
    manifest = {"format": "plmdb", "version": version, "fingerprint": identity, **facts}
    manifest |= {"folder": final.name, "files": draft.finish()}
    (draft.folder / "manifest").write_text(json.dumps(manifest | {"xxh128": fingerprint(manifest)}, indent=1) + "\n")
    move_into_place(draft.folder, final)
    _publish(draft.database, draft.name)
    _remove_drafts(draft.database, draft.name)


@contextmanager
def draft_layer(database: StrPath, name: str, *, resume: str = "", wait: bool = False) -> Iterator[Draft]:
    """A draft that is thrown away unless it is committed, or has a checkpoint for the work that `resume` names."""
    database = Path(database)
    if database.is_file():
        raise PlmdbError(f"{database}: is a file, but plmdb's databases and results are folders; choose another name")
    is_new, folder = not database.exists(), database / f".{name}.{resume[:8] or 'once'}.draft"
    database.mkdir(parents=True, exist_ok=True)
    check_writable(database)
    try:
        with named_disk_errors(database), locked(database, name, wait):
            if folder.is_symlink():
                raise PlmdbError(f"{folder}: is a link, which plmdb did not make; remove it")
            _publish(database, name)  # also refuses to replace a manifest that this version cannot read
            folder.mkdir(exist_ok=True)
            try:
                with ExitStack() as stack:
                    draft = Draft(database, name, folder, stack)
                    draft.resume(resume)
                    yield draft
            finally:
                if not (folder / "checkpoint").exists():
                    shutil.rmtree(folder, ignore_errors=True)
    except BaseException as error:
        if is_new and not isinstance(error, BusyError):
            with suppress(OSError):
                if set(database.iterdir()) <= {lock_path(database, name)}:
                    remove_with_locks(database)
        raise


def remove_layer(database: StrPath, name: str) -> None:
    """With its draft, if it has one."""
    with draft_layer(database, name):  # takes the lock, and refuses a manifest that is not ours
        manifest_path(database, name).unlink(missing_ok=True)
        _publish(Path(database), name)
        _remove_drafts(Path(database), name)


def drafts(database: StrPath) -> list[str]:
    """The names of the layers that were begun and not finished."""
    found = {path.name.split(".")[1] for path in Path(database).glob(".*.draft")}
    found |= {path.parent.stem for path in Path(database).glob("*.*/manifest")}
    return sorted(filter(LAYER_NAME.fullmatch, found))
