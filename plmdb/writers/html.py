"""One self-contained HTML page of hits. Users' text enters it as JSON, and is shown only as text."""

import base64
import json
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from plmdb.db.coordinates import Coordinates
from plmdb.db.domains import Domains
from plmdb.readers.headers import locus_in, product_in
from plmdb.writers.columns import Rows
from plmdb.writers.reports import pair_text, per_query

_SHOWN = ("target", "theader", "evalue", "bits", "pident", "qstart", "qend", "tstart", "tend", "tlen")


def _domains(annotations: Domains | None, row: int) -> list[Any]:
    return (
        [[domain.name or domain.family, domain.start, domain.end] for domain in annotations[row]] if annotations else []
    )


def html_report(batches: Iterable[Rows], about: Callable[[int], dict[str, Any]] = lambda _: {}) -> Iterator[bytes]:
    """A query's hits are packed, and the page unpacks them when they are asked for. `about` adds to its summary."""
    before, after = Path(__file__).with_name("report.html").read_bytes().split(b"<!--queries-->")
    yield before
    find, has_structures, summaries = cache(Domains.find), cache(Coordinates.find), []
    for rows in batches:
        query_domains, target_domains = find(rows.query), find(rows.target)
        targets = enumerate(rows.hits.columns["target"].tolist())
        is_drawn = has_structures(rows.query) and has_structures(rows.target)
        for _, query, hits in per_query([rows], (*_SHOWN, "qaln", "taln", "confidence")):
            shown: list[dict[str, Any]] = [
                {name: hit[name].decode(errors="replace") for name in _SHOWN}
                | {"alignment": pair_text(hit).decode(), "domains": _domains(target_domains, target)}
                | ({"structure": rows.superpositions.drawing(place)} if is_drawn else {})
                for hit, (place, target) in zip(hits, targets, strict=False)
            ]
            yield b'<script type="text/plain">%s</script>\n' % base64.b64encode(
                zlib.compress(json.dumps(shown).encode(), 1)
            )
            header = rows.query.header(query).decode(errors="replace")
            summary: dict[str, Any] = {
                "header": header,
                "product": product_in(header),
                "locus": locus_in(header),
                "count": len(hits),
            }
            summary |= {"length": len(rows.query[query]), "domains": _domains(query_domains, query)}
            if shown:
                summary["best"] = {
                    name: shown[0][name] for name in ("target", "evalue", "bits", "pident", "qstart", "qend")
                }
                summary["description"] = product_in(shown[0]["theader"])
            summaries.append(summary | about(query))
    yield b'<script type="application/json">%s</script>\n' % json.dumps(summaries).replace("<", "\\u003c").encode()
    yield after
