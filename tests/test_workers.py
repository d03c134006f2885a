import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from conftest import EXAMPLES, MODEL

from plmdb.parallel import Workers


class Meter:
    """Work that notes how many threads are in it at once."""

    def __init__(self):
        self.inside, self.most, self._guard = 0, 0, threading.Lock()

    def __call__(self, item):
        with self._guard:
            self.inside += 1
            self.most = max(self.most, self.inside)
        time.sleep(0.002)
        with self._guard:
            self.inside -= 1
        return item


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("callers", [1, 4])
def test_chained_steps_and_their_consumers_share_the_threads(threads, callers):
    workers, meter = Workers(threads), Meter()

    def chain(_):
        with workers.working():
            return list(map(meter, workers.map(meter, workers.map(meter, range(40)))))

    with ThreadPoolExecutor(callers) as pool:
        assert list(pool.map(chain, range(callers))) == [list(range(40))] * callers
    assert meter.most == threads


def test_an_error_ends_the_map_and_leaves_the_pool_usable():
    with Workers(2).working() as workers:
        with pytest.raises(ZeroDivisionError):
            list(workers.map(lambda item: 1 / (item - 5), itertools.count()))
        assert list(workers.map(abs, range(-2, 1))) == [2, 1, 0]


def test_a_search_with_one_thread_starts_no_other(cli, monkeypatch):
    def refuse(thread):
        assert type(thread).__module__.startswith("tqdm"), "a worker was started"  # its monitor only sleeps

    monkeypatch.setattr(threading.Thread, "start", refuse)
    fastas = EXAMPLES / "query.fasta", EXAMPLES / "target.fasta"
    assert cli("easy-search", *fastas, "-", "--model", MODEL, "--num-iterations", 2, "--threads", 1)
