"""Hits as text that is not a plain table: BLAST's comments, aligned pairs, A3M, FASTA, best hits."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

import xxhash

from plmdb import __version__
from plmdb.errors import UsageError
from plmdb.options import StrPath
from plmdb.readers.text import to_bytes
from plmdb.scoring.alignment import MASKED, blosum62
from plmdb.writers.columns import Rows
from plmdb.writers.files import write_bytes

_WIDTH = 60
_GAP = ord("-")
_BLAST_FIELDS = {
    "query": "query acc.ver",
    "target": "subject acc.ver",
    "pident": "% identity",
    "nident": "identical",
    "alnlen": "alignment length",
    "mismatch": "mismatches",
    "gapopen": "gap opens",
    "qstart": "q. start",
    "qend": "q. end",
    "tstart": "s. start",
    "tend": "s. end",
    "bits": "bit score",
    "positive": "positives",
    "ppositive": "% positives",
    "qlen": "query length",
    "tlen": "subject length",
    "qaln": "query seq",
    "taln": "subject seq",
}


def per_query(batches: Iterable[Rows], names: Sequence[str]) -> Iterator[tuple[Rows, int, list[dict[str, bytes]]]]:
    """Every query's row and hits, also where there are none."""
    for rows in batches:
        for query, hits in zip(rows.hits.query_rows, rows.records(names), strict=True):
            yield rows, query, hits


def commented_table(batches: Iterable[Rows], columns: Sequence[str]) -> Iterator[bytes]:
    """BLAST's -outfmt 7. Parsers look for the word BLAST in each block's first line."""
    fields, queries = ", ".join(_BLAST_FIELDS.get(name, name) for name in columns).encode(), 0
    for rows, query, hits in per_query(batches, columns):
        queries += 1
        database = to_bytes(" ".join(" ".join(rows.target.source_names).split()))
        yield b"# BLASTP-format plmdb-%s\n# Query: %s\n# Database: %s\n" % (
            __version__.encode(),
            rows.query.header(query),
            database,
        )
        if hits:
            yield b"# Fields: %s\n" % fields
        yield b"# %d hits found\n" % len(hits)
        yield from (b"\t".join(hit[name] for name in columns) + b"\n" for hit in hits)
    yield b"# BLAST processed %d queries\n" % queries


def pair_text(hit: dict[str, bytes]) -> bytes:
    """Blocks of query, matches, target and confidence, from qaln, taln, qstart, tstart and confidence."""
    table, lines = blosum62(), []
    matches = bytes(
        q if q == t else ord("+" if _GAP not in (q, t) and table[q - MASKED, t - MASKED] > 0 else " ")
        for q, t in zip(hit["qaln"], hit["taln"], strict=True)
    )
    done = {side: int(hit[f"{side}start"]) - 1 for side in "qt"}
    for start in range(0, len(matches), _WIDTH):
        block = []
        for side, label in (("q", b"Query"), ("t", b"Target")):
            part = hit[f"{side}aln"][start : start + _WIDTH]
            first, done[side] = done[side] + 1, done[side] + len(part) - part.count(b"-")
            block.append(b"%-6s %6d  %s  %d" % (label, first, part, done[side]))
        lines += [block[0], b" " * 15 + matches[start : start + _WIDTH], block[1]]
        if hit["confidence"]:
            lines.append(b"%-15s%s" % (b"Confidence", hit["confidence"][start : start + _WIDTH]))
        lines.append(b"")
    return b"\n".join(lines)


def aligned_pairs(batches: Iterable[Rows]) -> Iterator[bytes]:
    names = ("theader", "evalue", "bits", "pident", "qaln", "taln", "qstart", "tstart", "confidence")
    for rows, query, hits in per_query(batches, names):
        yield b"Query= %s\n\n" % rows.query.header(query)
        if not hits:
            yield b"No hits\n\n"
        for hit in hits:
            yield b">%s\nE-value %s, %s bits, %s%% identical\n\n%s\n" % (
                *(hit[name] for name in names[:4]),
                pair_text(hit),
            )


def hit_sequences(batches: Iterable[Rows]) -> Iterator[bytes]:
    """Each target that was hit, whole, once."""
    seen: set[int] = set()
    for rows in batches:
        for target in rows.hits.columns["target"].tolist():
            if target not in seen:
                seen.add(target)
                yield rows.target.fasta(target)


def best_hits(batches: Iterable[Rows], columns: Sequence[str]) -> Iterator[bytes]:
    """One row for every query. Without a hit, only the query's own cells are filled."""
    for rows in batches:
        own = [rows.of_every_query(name) for name in columns]
        for place, hits in enumerate(rows.records(columns)):
            cells = (
                (hits[0][name] for name in columns) if hits else (column[place] if column else b"" for column in own)
            )
            yield b"\t".join(cells) + b"\n"


def a3m_folder(output: StrPath) -> Path:
    if output == "-":
        raise UsageError("--format-mode a3m writes one file for each query; give a folder")
    Path(output).mkdir(exist_ok=True)
    return Path(output)


def a3m_files(batches: Iterable[Rows]) -> Iterator[tuple[str, bytes]]:
    """Each query's file name and text: the query, then its hits, with insertions in lower case."""
    taken: set[str] = set()
    for rows, query, hits in per_query(batches, ("theader", "qaln", "taln", "qstart", "qend")):
        sequence, identifier = rows.query[query], rows.name(rows.query, query)
        name = quote(identifier, safe="")
        if len(name) > 200 or name.lower() in taken:  # some file systems ignore case
            name = f"{name[:180]}-{query}-{xxhash.xxh32_hexdigest(identifier)}"
        taken.add(name.lower())
        records = [rows.query.fasta(query)]
        for hit in hits:
            aligned = bytes(t | 32 if q == _GAP else t for q, t in zip(hit["qaln"], hit["taln"], strict=True))
            before, after = b"-" * (int(hit["qstart"]) - 1), b"-" * (len(sequence) - int(hit["qend"]))
            records.append(b">%s\n%s%s%s\n" % (hit["theader"], before, aligned, after))
        yield f"{name}.a3m", b"".join(records)


def write_a3m(folder: Path, batches: Iterable[Rows]) -> None:
    for name, text in a3m_files(batches):
        with write_bytes(folder / name, "FASTA sequences") as file:
            file.write(text)
