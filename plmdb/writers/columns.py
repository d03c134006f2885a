"""The columns of a table of hits, under MMseqs2's names."""

import itertools
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.db.attributes import Attributes
from plmdb.db.coordinates import required_coordinates
from plmdb.db.domains import Domains
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError, UsageError
from plmdb.kernels.traceback import PAIR, QUERY_ONLY, TARGET_ONLY
from plmdb.options import STRUCTURE_COLUMNS
from plmdb.readers.headers import locus_in, product_in
from plmdb.readers.identifiers import short_id
from plmdb.readers.text import to_bytes, to_text
from plmdb.scoring.alignment import MASKED, blosum62
from plmdb.scoring.hits import Hits
from plmdb.storage.checked import spans
from plmdb.writers.cells import Cells, number_cells, stored_cells, text_cells
from plmdb.writers.superpositions import Superpositions

_GAP = ord("-")
_TAXON = {"taxid": (rb"\b(?:OX|TaxID)=(\d+)", b"0"), "taxname": (rb"\b(?:OS|Tax)=(.+?)(?= \w+=|$)", b"unclassified")}
_OF_AN_ALIGNMENT = ("qstart", "qend", "qcov", "qcovhsp", "qaln", "qtmscore")
_OF_A_LOCUS = ("contig", "strand", "genestart", "geneend", "locus")
SCORES = {
    "similarity": "similarity",
    "predtm": "tm_score",
    "prefscore": "prefilter_score",
    "raw": "raw_score",
    "prob": "probability",
}
_MADE_BY = {
    "prefilter_score": "prefilter",
    "similarity": "predict",
    "probability": "align, with --scoring codes or profile,",
    "tm_score": "predict, with a model that has an SS-predictor,",
}


class MissingColumnError(PlmdbError):
    """The step that gives a column has not been run."""


def _of_locus(header: bytes, what: str) -> bytes:
    locus = locus_in(to_text(header))
    return to_bytes(str(locus[_OF_A_LOCUS.index(what)])) if locus else b""


def attributes_with(sequences: Sequences, name: str) -> Attributes:
    attributes = Attributes.find(sequences)
    if not attributes or name not in attributes.names:
        remedy = (
            f"choose from {', '.join(attributes.names)}" if attributes else "attach a table with plmdb addattributes"
        )
        raise UsageError(f"--format-output: {', '.join(sequences.source_names)} has no attribute {name}; {remedy}")
    return attributes


class _Numbers(NamedTuple):
    values: NDArray[Any]
    decimals: int = 0
    scientific: bool = False


class Rows:
    """The cells of one batch of hits."""

    def __init__(self, query: Sequences, target: Sequences, hits: Hits, mmseqs: bool, threads: int = 1) -> None:
        self.query, self.target, self.hits, self._mmseqs, self._threads = query, target, hits, mmseqs, threads
        self._sides = {"q": (query, hits.queries, "query"), "t": (target, hits.columns["target"], "target")}

    def __getitem__(self, column: str) -> NDArray[Any]:
        if column not in self.hits.columns:
            raise MissingColumnError(
                f"the result has no {column}; run plmdb {_MADE_BY.get(column, 'align')} on it first"
            )
        return self.hits.columns[column]

    def name(self, sequences: Sequences, row: int) -> bytes:
        return short_id(sequences.id(row)) if self._mmseqs else sequences.id(row)

    def _span(self, side: str) -> NDArray[Any]:
        return self[f"{side}_end"] - self[f"{side}_start"]

    @cached_property
    def _length(self) -> NDArray[Any]:
        return self._span("query") + self._span("target") - self["pairs"]

    def _backtraces(self) -> list[NDArray[np.uint32]]:
        return np.split(self["steps"], self["step_count"].cumsum())[:-1]

    @cached_property
    def superpositions(self) -> Superpositions:
        query, target = (required_coordinates(side, "a TM-score, RMSD or lDDT") for side in (self.query, self.target))
        return Superpositions(query, target, self.hits, self._backtraces(), self._threads)

    def _aligned(self, letter: str) -> Cells:
        sequences, rows, side = self._sides[letter]
        operations = np.repeat(self["steps"] & 3, self["steps"] >> 2)
        text = np.full(len(operations), _GAP, np.uint8)
        used = spans(sequences.offsets[rows] + self[f"{side}_start"], self._span(side))
        text[operations != (TARGET_ONLY if letter == "q" else QUERY_ONLY)] = sequences.residues[used]
        return stored_cells(text, np.r_[0, self._length.cumsum()], np.arange(len(rows)))

    def _confidence(self) -> Cells:
        """For each column, the tenths of its chance, with * from 0.95 on. Empty if the scoring gave none."""
        if "confidence" not in self.hits.columns:
            return text_cells([b""] * len(self["target"]))
        is_pair = np.repeat(self["steps"] & 3, self["steps"] >> 2) == PAIR
        text = np.full(len(is_pair), ord(" "), np.uint8)
        text[is_pair] = np.frombuffer(b"0123456789*", np.uint8)[np.rint(self["confidence"] / 25.5).astype(int)]
        return stored_cells(text, np.r_[0, self._length.cumsum()], np.arange(len(self._length)))

    def _positives(self) -> NDArray[np.int64]:
        query, target = self._aligned("q"), self._aligned("t")
        paired = (query.text != _GAP) & (target.text != _GAP)
        positive = np.zeros(len(paired), bool)
        positive[paired] = blosum62()[query.text[paired] - MASKED, target.text[paired] - MASKED] > 0
        totals = np.r_[0, positive.cumsum()]
        return totals[query.stops] - totals[query.starts]

    def of_every_query(self, name: str) -> list[bytes] | None:
        """Also of those without a hit; None for a column that depends on the hit."""
        if name != "query" and (name[0] != "q" or name in _OF_AN_ALIGNMENT):
            return None
        counts = np.ones(len(self.hits.counts), np.int64)
        return Rows(
            self.query, self.target, Hits(self.hits.first_query, counts, {"target": 0 * counts}), self._mmseqs
        ).strings(name)

    def _texts(self, letter: str, text_of: Callable[[Sequences, int], bytes]) -> Cells:
        sequences, rows, _ = self._sides[letter]
        distinct, places = np.unique(rows, return_inverse=True)
        text, starts, stops = text_cells(text_of(sequences, row) for row in distinct.tolist())
        return Cells(text, starts[places], stops[places])

    def _of_one_side(self, letter: str, what: str) -> Cells | _Numbers:
        sequences, rows, side = self._sides[letter]
        match what:
            case "id" if self._mmseqs:
                return self._texts(letter, self.name)
            case "id":
                return stored_cells(sequences.layer["ids"], sequences.layer["id_offsets"], rows)
            case "header":
                return self._texts(letter, type(sequences).header)
            case "seq":
                return stored_cells(sequences.residues, sequences.offsets, rows)
            case "aln":
                return self._aligned(letter)
            case "len":
                return _Numbers(sequences.lengths(rows))
            case "start":
                return _Numbers(self[f"{side}_start"] + 1)
            case "end":
                return _Numbers(self[f"{side}_end"])
            case "cov":
                return _Numbers(self._span(side) / sequences.lengths(rows), 3)
            case "set":
                return self._texts(
                    letter, lambda proteins, row: to_bytes(proteins.source_names[proteins.source_of(row)])
                )
            case "setid":
                return _Numbers(sequences.source_of(rows))
            case "product":
                return self._texts(letter, lambda proteins, row: to_bytes(product_in(to_text(proteins.header(row)))))
            case _ if what in _OF_A_LOCUS:
                return self._texts(letter, lambda proteins, row: _of_locus(proteins.header(row), what))
            case "pfam":
                if not (domains := Domains.find(sequences)):
                    raise MissingColumnError(
                        f"{letter}pfam needs domains; run plmdb pfamannotate on the {side} database"
                    )
                return self._texts(
                    letter, lambda _, row: to_bytes(",".join(own.name or own.family for own in domains[row]))
                )
            case _ if what.startswith(":"):
                attributes = attributes_with(sequences, what[1:])
                return self._texts(letter, lambda _, row: to_bytes(attributes[row][what[1:]]))
            case "frame":
                return text_cells([b""] * len(rows))
            case _:  # the positions of an open reading frame
                return _Numbers(np.full(len(rows), -1))

    def _taxon(self, name: str) -> Cells:
        pattern, unknown = _TAXON[name]
        return self._texts(
            "t", lambda proteins, row: found[1] if (found := re.search(pattern, proteins.header(row))) else unknown
        )

    def _column(self, name: str) -> Cells | _Numbers:
        match name:
            case "query" | "target":
                return self._of_one_side(name[0], "id")
            case "pident" | "fident":
                return _Numbers(self["identities"] / self._length * (100 if name == "pident" else 1), 3)
            case "nident":
                return _Numbers(self["identities"])
            case "alnlen":
                return _Numbers(self._length)
            case "mismatch":
                return _Numbers(self["pairs"] - self["identities"])
            case "gapopen":
                return _Numbers(self["gap_opens"])
            case "evalue":
                return _Numbers(self["evalue"], 3 if self._mmseqs else 2, scientific=True)
            case "bits":
                return _Numbers(self["bits"], 0 if self._mmseqs else 3 if np.isnan(self["evalue"]).any() else 1)
            case _ if name in SCORES:
                return _Numbers(self[SCORES[name]], 3)
            case _ if name in STRUCTURE_COLUMNS:
                return _Numbers(self.superpositions.scores(name), 3)
            case "ppos":
                return _Numbers(self._positives() / np.maximum(self["pairs"], 1), 3)
            case "positive":
                return _Numbers(self._positives())
            case "ppositive":
                return _Numbers(100 * self._positives() / self._length, 2)
            case "gaps":
                return _Numbers(self._length - self["pairs"])
            case "qcovhsp":
                return _Numbers(100 * self._span("query") / self.query.lengths(self.hits.queries))
            case "cigar":
                return text_cells(
                    b"".join(b"%d%c" % (s >> 2, b"MID"[s & 3]) for s in steps.tolist()) for steps in self._backtraces()
                )
            case "confidence":
                return self._confidence()
            case "taxid" | "taxname":
                return self._taxon(name)
            case "description":
                return self._texts("t", lambda proteins, row: b"".join(proteins.header(row).split(None, 1)[1:]))
            case "empty":
                return text_cells([b"-"] * len(self["target"]))
            case _:
                return self._of_one_side(name[0], name[1:])

    def cells(self, name: str) -> Cells:
        column = self._column(name)
        return number_cells(*column) if isinstance(column, _Numbers) else column

    def array(self, name: str) -> NDArray[Any]:
        column = self._column(name)
        return (
            column.values if isinstance(column, _Numbers) else np.array(list(map(to_text, self.strings(name))), object)
        )

    def strings(self, name: str) -> list[bytes]:
        text, starts, stops = self.cells(name)
        return [text[start:stop].tobytes() for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]

    def records(self, names: Sequence[str]) -> list[list[dict[str, bytes]]]:
        """For each query, its hits with these columns."""
        hits = (dict(zip(names, row, strict=True)) for row in zip(*map(self.strings, names), strict=True))
        return [list(itertools.islice(hits, count)) for count in self.hits.counts]
