"""From a search's hits to each gene's calls, and from those to a table and the genome's features."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from plmdb.annotation.naming import Call, Evidence, calls_of, is_informative, product_of
from plmdb.db.attributes import Attributes
from plmdb.db.sequences import Sequences
from plmdb.readers.headers import locus_in, product_in
from plmdb.readers.text import to_text
from plmdb.scoring.hits import Columns
from plmdb.writers.columns import Rows

_PRODUCT_ATTRIBUTES = ("product", "annot", "annotation", "name", "description", "function")
_SAME_FOLD = 0.5  # a TM-score
_OURS = "plmdb_"
_SHOWN_HITS = 20
HIT_COLUMNS = ("qstart", "qend", "target", "evalue", "pident", "qcov", "tcov")


class NamedPart(NamedTuple):
    call: Call
    cells: dict[str, str]  # of its source: HIT_COLUMNS
    attributes: dict[str, str]


def _probabilities(hits: Columns) -> Any:
    """The papers' scorings give none, and their E-value or TM-score stands in."""
    if "probability" in hits:
        return hits["probability"]
    if np.isnan(hits["evalue"]).any():
        return (hits["tm_score"] >= _SAME_FOLD).astype(float)
    return np.exp(-hits["evalue"])


class Namer:
    """Collects each query's `parts` from the hits that pass through it."""

    def __init__(self, target: Sequences) -> None:
        self._target, self.attributes = target, Attributes.find(target)
        self.parts: list[list[NamedPart]] = []

    def _product(self, row: int) -> str:
        attributes = self.attributes[row] if self.attributes else {}
        return next(
            filter(None, map(attributes.get, _PRODUCT_ATTRIBUTES)), product_in(to_text(self._target.header(row)))
        )

    def calls(self, hits: Columns, length: int) -> list[Call]:
        spans = hits["query_end"] - hits["query_start"], hits["target_end"] - hits["target_start"]
        identities, coverages = (
            hits["identities"] / (spans[0] + spans[1] - hits["pairs"]),
            spans[1] / self._target.lengths(hits["target"]),
        )
        numbers = hits["bits"], _probabilities(hits), identities, hits["query_start"], hits["query_end"], coverages
        products = map(self._product, hits["target"].tolist())
        evidence = map(Evidence, range(len(identities)), products, *(column.tolist() for column in numbers))
        return calls_of([hit for hit in evidence if hit.probability > 0], length)

    def naming(self, batches: Iterable[Rows]) -> Iterator[Rows]:
        """Gives back the hits that are worth showing: the best, and those that gave a name."""
        for rows in batches:
            is_shown = []
            for (query, hits), records in zip(rows.hits.per_query(), rows.records(HIT_COLUMNS), strict=True):
                is_shown.append(np.arange(len(records)) < _SHOWN_HITS)
                self.parts.append([])
                for call in self.calls(hits, len(rows.query.letters(query))):
                    place = call.source.place
                    cells = {name: to_text(cell) for name, cell in records[place].items()}
                    self.parts[-1].append(
                        NamedPart(call, cells, self.attributes[hits["target"][place]] if self.attributes else {})
                    )
                    is_shown[-1][place] = True
            yield Rows(rows.query, rows.target, rows.hits.where(np.concatenate(is_shown)), mmseqs=False)


def final_product(given: str, parts: Sequence[NamedPart]) -> str:
    """What the input said stands, unless it said nothing and the search does."""
    return given if is_informative(given) or (given and not parts) else product_of([part.call for part in parts])


def table_rows(queries: Sequences, namer: Namer) -> Iterator[Sequence[object]]:
    """One for each part of a gene, or for a gene without any."""
    attributes = namer.attributes.names if namer.attributes else []
    about_part = ["name", "level", *HIT_COLUMNS, "prob", "agreement", *(f"t:{name}" for name in attributes)]
    yield ["gene", "contig", "strand", "start", "end", "input_product", "product", *about_part]
    for row, parts in enumerate(namer.parts):
        header = to_text(queries.header(row))
        locus, given = locus_in(header), product_in(header)
        gene = [to_text(queries.id(row)), *(locus[:4] if locus else [""] * 4), given, final_product(given, parts)]
        for call, cells, own in parts:
            yield [
                *gene,
                call.product,
                call.level,
                *cells.values(),
                f"{call.source.probability:.3f}",
                f"{call.agreement:.2f}",
                *own.values(),
            ]
        if not parts:
            yield gene + [""] * len(about_part)


def _gene_product(queries: Sequences, namer: Namer, row: int) -> str:
    return final_product(product_in(to_text(queries.header(row))), namer.parts[row])


def page_summary(queries: Sequences, namer: Namer, row: int) -> dict[str, Any]:
    parts = [[call.product, call.source.start + 1, call.source.end, call.level] for call, *_ in namer.parts[row]]
    return {"product": _gene_product(queries, namer, row), "parts": parts}


def fasta_records(queries: Sequences, namer: Namer) -> Iterator[str]:
    for row in range(len(queries)):
        words = to_text(queries.id(row)), _gene_product(queries, namer, row), locus_in(to_text(queries.header(row)))
        yield f">{' '.join(map(str, filter(None, words)))}\n{queries[row].decode()}\n"


def forget_annotation(feature: Any) -> None:
    """Leave a feature as it was before `annotate_feature`, unless someone has given it another product since."""
    ours = {key: feature.qualifiers.pop(key) for key in list(feature.qualifiers) if key.startswith(_OURS)}
    if f"{_OURS}replaced" in ours and feature.qualifiers.get("product") == ours.get(f"{_OURS}product"):
        feature.qualifiers["product"] = ["" if value == "none" else value for value in ours[f"{_OURS}replaced"]]


def annotate_feature(feature: Any, given: str, protein: bytes, parts: Sequence[NamedPart]) -> None:
    qualifiers, product = feature.qualifiers, final_product(given, parts)
    qualifiers.setdefault("translation", [protein.decode()])
    if product != given:
        qualifiers["product"], qualifiers[f"{_OURS}replaced"] = [product], [given or "none"]
    if parts or product != given:
        qualifiers[f"{_OURS}product"] = [product_of([part.call for part in parts])]
    if parts:
        qualifiers[f"{_OURS}evidence"] = [
            f"{cells['qstart']}-{cells['qend']} same {call.level} as {cells['target']} (E {cells['evalue']})"
            for call, cells, _ in parts
        ]
    # In one order, whichever format they were read from.
    feature.qualifiers = dict(sorted(qualifiers.items(), key=lambda item: (item[0] == "translation", item[0])))
