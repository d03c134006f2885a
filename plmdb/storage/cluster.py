"""Run units of work on a Dask cluster. They read and write shared storage, so no data passes through it."""

import logging
import pickle
from collections.abc import Callable, Sequence

from plmdb import __version__
from plmdb.errors import PlmdbError, require
from plmdb.progress import progress

log = logging.getLogger(__name__)


def _run_unit(work: bytes, version: str, rows: range) -> None:
    """`work` comes from our own client. As bytes, it is not opened by the scheduler, which may lack the storage."""
    if version != __version__:
        raise PlmdbError(f"a worker has plmdb {__version__}, not {version}; install the same version everywhere")
    pickle.loads(work)(rows)


def run_on_cluster(address: str, work: Callable[[range], None], units: Sequence[range], description: str) -> None:
    """Dask gives a lost worker's units to the others."""
    distributed = require("distributed", "dask")
    try:
        client = distributed.Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PlmdbError(f"--scheduler {address}: no Dask scheduler answers there ({error})") from error
    with client, progress(description, sum(map(len, units)), "proteins") as bar:
        workers = len(client.nthreads())
        log.info(
            "%s: %d units for %s", description, len(units), f"{workers} workers" if workers else "workers yet to come"
        )
        sent = client.submit(bytes, pickle.dumps(work), pure=False)  # once, and not with every unit
        futures = {client.submit(_run_unit, sent, __version__, unit, pure=False): unit for unit in units}
        try:
            for future in distributed.as_completed(futures, loop=client.loop):
                future.result()
                bar.update(len(futures[future]))
        except (distributed.KilledWorker, distributed.CancelledError) as error:
            raise PlmdbError(
                f"--scheduler {address}: the cluster gave up ({error}); run the command again, and it will continue"
            ) from error
