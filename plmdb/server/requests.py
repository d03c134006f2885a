"""What a request may ask for. It names no file and no model."""

import io
import json
import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError, UsageError
from plmdb.readers.fasta import is_nucleic_acid, parse_fasta
from plmdb.readers.text import to_text
from plmdb.server.catalogue import Search, ServedTarget
from plmdb.writers.table import Layout

MOST_BYTES = 2**23  # of a request; a large bacterial proteome has half of that
MOST_QUERIES = 20_000
_LONGEST_COLUMNS = 1000
_NUMBER, _WHOLE = (int, float), (int,)
# The types that each option takes, and its highest value where that is lower than on the command line.
_OPTIONS: dict[str, tuple[tuple[type, ...], int | None]] = {
    "evalue": (_NUMBER, None),
    "sensitivity": (_NUMBER, None),
    "coverage": (_NUMBER, None),
    "min_seq_id": (_NUMBER, None),
    "cov_mode": (_WHOLE, None),
    "min_aln_len": (_WHOLE, 10**6),
    "max_accept": (_WHOLE, 10**6),
    "max_seqs": (_WHOLE, 10_000),
    "num_iterations": (_WHOLE, 5),
    "alt_ali": (_WHOLE, 20),
    "mode": ((str,), None),
    "greedy_best_hits": ((bool,), None),
}
_FIELDS = {"query": str, "target": str, "preset": str, "columns": str, "options": dict}
_HEADER = re.compile(r'(^|[\r\n])[\s"\ufeff]*>')


class TooLargeError(PlmdbError):
    """Past a stated limit."""


class Submission(NamedTuple):
    search: Search
    text: str
    queries: Sequences
    warnings: list[str]


def read_queries(text: str, notes: Counter[str]) -> Sequences:
    """FASTA, or one bare sequence, by the rules of `createdb`."""
    if not text.strip():
        raise UsageError("there is no query; paste a protein sequence, or choose a FASTA file")
    if text.count(">") > MOST_QUERIES and len(re.findall(r"(?m)^\W?>", text)) > MOST_QUERIES:
        raise TooLargeError(f"a request may hold {MOST_QUERIES:,} proteins; split it, or use plmdb easy-search")
    text = text if _HEADER.search(text) else f">query\n{text}"
    letters = re.sub(r"(?m)^.*>.*|[^A-Z]", "", text[:10_000].upper().replace("\r", "\n"))
    if is_nucleic_acid(letters.encode()):
        raise UsageError("these are nucleotides, and this server takes proteins; translate them first")
    records: dict[bytes, tuple[bytes, bytes]] = {}
    for batch in parse_fasta(io.StringIO(text, newline=None), "the query", notes):
        for name, header, protein in zip(*batch, strict=True):
            notes["left out as exact repeats"] += name in records
            if records.setdefault(name, (header, protein))[1] != protein:
                raise UsageError(f"the query: {to_text(name)} has two different sequences; give each its own id")
    if not records:
        raise UsageError("the query holds no protein sequence")
    headers, proteins = zip(*records.values(), strict=True)
    return Sequences.in_memory(proteins, list(records), headers)


def _check_options(options: Mapping[str, Any]) -> None:
    for name, value in options.items():
        if name not in _OPTIONS:
            raise UsageError(f"{name} is not an option of a request; choose from {', '.join(_OPTIONS)}")
        types, most = _OPTIONS[name]
        if type(value) not in types:
            raise UsageError(f"{name} must be of the type {types[-1].__name__}")
        if most and value > most:
            raise UsageError(f"{name} may be at most {most:,} here")


def submission(body: bytes, targets: Mapping[str, ServedTarget]) -> Submission:
    try:
        fields = json.loads(body, parse_int=lambda digits: int(digits) if len(digits) < 19 else float(digits))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the request is not JSON ({error})") from error
    if not isinstance(fields, dict) or not all(type(value) is _FIELDS.get(name) for name, value in fields.items()):
        raise UsageError("send an object with the texts query, target, preset and columns, and the object options")
    _check_options(options := fields.get("options", {}))
    if not (target := targets.get(fields.get("target", next(iter(targets))))):
        raise UsageError(f"target must be one of {', '.join(targets)}")
    if len(fields.get("columns", "")) > _LONGEST_COLUMNS:
        raise TooLargeError(f"columns may have {_LONGEST_COLUMNS:,} characters")
    text, notes = fields.get("query", "").encode(errors="replace").decode(), Counter[str]()
    layout, queries = Layout.of(fields.get("columns")), read_queries(text, notes)
    layout.check_attributes(queries, target.holdings.sequences)
    warnings = [f"{count} {'record' if count == 1 else 'records'} {note}" for note, count in (+notes).items()]
    return Submission(target.search(fields.get("preset"), options, layout), text, queries, warnings)
