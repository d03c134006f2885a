"""One self-contained HTML page of hits. Users' text enters it as JSON, and is shown only as text."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from plmdb.db.domains import Domains
from plmdb.writers.columns import Rows
from plmdb.writers.reports import pair_text, per_query

_SHOWN = ("target", "theader", "evalue", "bits", "pident", "qstart", "qend", "tstart", "tend", "tlen")


def _domains(annotations: Domains | None, row: int) -> list[Any]:
    return (
        [[domain.name or domain.family, domain.start, domain.end] for domain in annotations[row]] if annotations else []
    )


def html_report(batches: Iterable[Rows]) -> Iterator[bytes]:
    before, after = Path(__file__).with_name("report.html").read_bytes().split(b"<!--queries-->")
    yield before
    find = cache(Domains.find)
    for rows in batches:
        query_domains, target_domains = find(rows.query), find(rows.target)
        targets = iter(rows.hits.columns["target"].tolist())
        for _, query, hits in per_query([rows], (*_SHOWN, "qaln", "taln", "confidence")):
            entry = {
                "header": rows.query.header(query).decode(errors="replace"),
                "length": len(rows.query[query]),
                "domains": _domains(query_domains, query),
                "hits": [
                    {name: hit[name].decode(errors="replace") for name in _SHOWN}
                    | {"alignment": pair_text(hit).decode(), "domains": _domains(target_domains, next(targets))}
                    for hit in hits
                ],
            }
            yield b'<script type="application/json">%s</script>\n' % json.dumps(entry).replace("<", "\\u003c").encode()
    yield after
