"""Hits as a BLAST-tab file, with MMseqs2's column names."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError, UsageError
from plmdb.exchange.cells import Cells, join_cells, number_cells, stored_cells, text_cells
from plmdb.exchange.identifiers import short_id
from plmdb.exchange.streams import to_bytes
from plmdb.kernels.traceback import QUERY_ONLY, TARGET_ONLY
from plmdb.options import COLUMNS, DEFAULT_COLUMNS
from plmdb.parallel import ordered_map
from plmdb.scoring.alignment import MASKED, blosum62
from plmdb.scoring.hits import Hits, spans

_GAP = ord("-")
_TAXON = {"taxid": (rb"\b(?:OX|TaxID)=(\d+)", b"0"), "taxname": (rb"\b(?:OS|Tax)=(.+?)(?= \w+=|$)", b"unclassified")}
_SCORES = {"similarity": "similarity", "predtm": "tm_score", "prefscore": "prefilter_score", "raw": "raw_score"}
_MADE_BY = {
    "prefilter_score": "prefilter",
    "similarity": "predict",
    "tm_score": "predict, with a model that has an SS-predictor,",
}


class MissingColumnError(PlmdbError):
    """The step that gives a column has not been run."""


@dataclass(frozen=True)
class Layout:
    columns: tuple[str, ...]
    titled: bool
    mmseqs: bool

    @classmethod
    def of(
        cls, format_output: str | None, format_mode: int, dialect: str, stored: Collection[str] = ("steps",)
    ) -> "Layout":
        if format_mode not in (0, 2, 4) or dialect not in ("blast", "mmseqs"):
            raise UsageError("--format-mode is 0, 2 or 4, and --dialect is blast or mmseqs")
        if format_mode == 2 and format_output:
            raise UsageError("--format-mode 2 has fixed columns; use --format-output with mode 0 or 4")
        scores = [name for name, column in _SCORES.items() if column in stored and name != "prefscore"] or ["prefscore"]
        default = DEFAULT_COLUMNS if "steps" in stored else ",".join(["query", "target", *scores])
        default = default.replace("pident", "fident") if dialect == "mmseqs" else default
        names = tuple((format_output or default + ",qlen,tlen" * (format_mode == 2)).replace(",", " ").split())
        if unknown := [name for name in names or ("",) if name not in COLUMNS]:
            raise UsageError(f"--format-output: {unknown[0]!r} is not a column; choose from {', '.join(COLUMNS)}")
        return cls(names, format_mode == 4, dialect == "mmseqs")

    @property
    def needs_prediction(self) -> bool:
        return bool({"similarity", "predtm"} & set(self.columns))


class _Rows:
    """The cells of one batch of hits."""

    def __init__(self, query: Sequences, target: Sequences, hits: Hits, mmseqs: bool) -> None:
        self._hits, self._mmseqs = hits, mmseqs
        self._sides = {"q": (query, hits.queries, "query"), "t": (target, hits.columns["target"], "target")}

    def __getitem__(self, column: str) -> NDArray[Any]:
        if column not in self._hits.columns:
            raise MissingColumnError(
                f"the result has no {column}; run plmdb {_MADE_BY.get(column, 'align')} on it first"
            )
        return self._hits.columns[column]

    def _span(self, side: str) -> NDArray[Any]:
        return self[f"{side}_end"] - self[f"{side}_start"]

    @cached_property
    def _length(self) -> NDArray[Any]:
        return self._span("query") + self._span("target") - self["pairs"]

    def _backtraces(self) -> list[NDArray[np.uint32]]:
        return np.split(self["steps"], self["step_count"].cumsum())[:-1]

    def _aligned(self, letter: str) -> Cells:
        sequences, rows, side = self._sides[letter]
        operations = np.repeat(self["steps"] & 3, self["steps"] >> 2)
        text = np.full(len(operations), _GAP, np.uint8)
        used = spans(sequences.offsets[rows] + self[f"{side}_start"], self._span(side))
        text[operations != (TARGET_ONLY if letter == "q" else QUERY_ONLY)] = sequences.residues[used]
        return stored_cells(text, np.r_[0, self._length.cumsum()], np.arange(len(rows)))

    def _positives(self) -> NDArray[np.float64]:
        query, target = self._aligned("q"), self._aligned("t")
        paired = (query.text != _GAP) & (target.text != _GAP)
        positive = np.zeros(len(paired), bool)
        positive[paired] = blosum62()[query.text[paired] - MASKED, target.text[paired] - MASKED] > 0
        totals = np.r_[0, positive.cumsum()]
        return (totals[query.stops] - totals[query.starts]) / np.maximum(self["pairs"], 1)

    def _texts(self, letter: str, text_of: Callable[[Sequences, int], bytes]) -> Cells:
        sequences, rows, _ = self._sides[letter]
        distinct, places = np.unique(rows, return_inverse=True)
        text, starts, stops = text_cells(text_of(sequences, row) for row in distinct.tolist())
        return Cells(text, starts[places], stops[places])

    def _of_one_side(self, letter: str, what: str) -> Cells:
        sequences, rows, side = self._sides[letter]
        match what:
            case "id" if self._mmseqs:
                return self._texts(letter, lambda own, row: short_id(own.id(row)))
            case "id":
                return stored_cells(sequences.layer["ids"], sequences.layer["id_offsets"], rows)
            case "header":
                return self._texts(letter, Sequences.header)
            case "seq":
                return stored_cells(sequences.residues, sequences.offsets, rows)
            case "aln":
                return self._aligned(letter)
            case "len":
                return number_cells(sequences.lengths(rows))
            case "start":
                return number_cells(self[f"{side}_start"] + 1)
            case "end":
                return number_cells(self[f"{side}_end"])
            case "cov":
                return number_cells(self._span(side) / sequences.lengths(rows), 3)
            case "set":
                return self._texts(letter, lambda own, row: to_bytes(own.source_names[own.source_of(row)]))
            case "setid":
                return number_cells(sequences.source_of(rows))
            case "frame":
                return text_cells([b""] * len(rows))
            case _:  # the positions of an open reading frame
                return number_cells(np.full(len(rows), -1))

    def _taxon(self, name: str) -> Cells:
        pattern, unknown = _TAXON[name]
        return self._texts(
            "t", lambda own, row: found[1] if (found := re.search(pattern, own.header(row))) else unknown
        )

    def cells(self, name: str) -> Cells:
        match name:
            case "query" | "target":
                return self._of_one_side(name[0], "id")
            case "pident" | "fident":
                return number_cells(self["identities"] / self._length * (100 if name == "pident" else 1), 3)
            case "nident":
                return number_cells(self["identities"])
            case "alnlen":
                return number_cells(self._length)
            case "mismatch":
                return number_cells(self["pairs"] - self["identities"])
            case "gapopen":
                return number_cells(self["gap_opens"])
            case "evalue":
                return number_cells(self["evalue"], 3 if self._mmseqs else 2, scientific=True)
            case "bits":
                return number_cells(self["bits"], 0 if self._mmseqs else 3 if np.isnan(self["evalue"]).any() else 1)
            case _ if name in _SCORES:
                return number_cells(self[_SCORES[name]], 3)
            case "ppos":
                return number_cells(self._positives(), 3)
            case "cigar":
                return text_cells(
                    b"".join(b"%d%c" % (s >> 2, b"MID"[s & 3]) for s in own.tolist()) for own in self._backtraces()
                )
            case "taxid" | "taxname":
                return self._taxon(name)
            case "empty":
                return text_cells([b"-"] * len(self["target"]))
            case _:
                return self._of_one_side(name[0], name[1:])


@dataclass(frozen=True)
class Table:
    query: Sequences
    target: Sequences
    layout: Layout

    def text(self, hits: Hits) -> bytes:
        rows = _Rows(self.query, self.target, hits, self.layout.mmseqs)
        return join_cells([rows.cells(name) for name in self.layout.columns])

    def write(self, file: BinaryIO, batches: Iterable[Hits], threads: int | None) -> None:
        if self.layout.titled:
            file.write("\t".join(self.layout.columns).encode() + b"\n")
        for text in map(self.text, batches) if threads == 1 else ordered_map(self.text, batches, threads):
            file.write(text)
