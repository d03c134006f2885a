"""Search from Python with the model loaded and the target mapped."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from plmdb.db.domains import Domains
from plmdb.db.embeddings import Embedding, Recipe
from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError, require
from plmdb.exchange.columns import Rows
from plmdb.exchange.fasta import clean_sequence
from plmdb.exchange.streams import to_bytes, to_text
from plmdb.exchange.table import Layout
from plmdb.models.catalogue import find_model
from plmdb.options import DEFAULT_COLUMNS, Options
from plmdb.scoring.domains import Domain
from plmdb.scoring.neighbours import Vectors
from plmdb.steps.embed import embed_rows
from plmdb.steps.search import search_hits
from plmdb.steps.sides import Side, Sides, current_embedding

Queries = str | Mapping[str, str] | Iterable[Any]


class Database:
    """A sequence database, read-only. A protein is named by its id or by its row."""

    def __init__(self, path: StrPath) -> None:
        self._sequences = Sequences.open(path)

    def __len__(self) -> int:
        return len(self._sequences)

    def _row(self, protein: str | int) -> int:
        row = self._sequences.row(to_bytes(protein)) if isinstance(protein, str) else range(len(self))[protein]
        if row is None:
            raise KeyError(protein)
        return row

    def __getitem__(self, protein: str | int) -> str:
        return self._sequences[self._row(protein)].decode()

    def ids(self) -> list[str]:
        return [to_text(self._sequences.id(row)) for row in range(len(self))]

    def header(self, protein: str | int) -> str:
        return to_text(self._sequences.header(self._row(protein)))

    def domains(self, protein: str | int) -> list[Domain]:
        annotations = Domains.find(self._sequences)
        return annotations[self._row(protein)] if annotations else []

    def _embedding(self, **options: Any) -> Embedding:
        return current_embedding(self._sequences, Options.of(**options))

    def vectors(self, model: str | None = None) -> Vectors:
        """The mapped int8 `values`, their `scales` and `offsets`; `.whole(rows)` gives floats."""
        vectors = self._embedding(model=model, representation="calibrated").vectors
        return Vectors._make(map(np.asarray, vectors))

    def means(self, model: str | None = None) -> NDArray[np.float32]:
        """The mapped last-layer means, one row for each protein."""
        return self._embedding(model=model, representation="mean").layer["means"][:]


class HitTable(dict[str, NDArray[Any]]):
    """One array for each column."""

    def to_pandas(self) -> Any:
        return require("pandas", "pandas").DataFrame(self)


def _named(queries: Queries) -> list[tuple[str, str]]:
    if isinstance(queries, str):
        return [("query", queries)]
    if hasattr(queries, "seq"):
        return _named([queries])
    items: Iterable[Any] = queries.items() if isinstance(queries, Mapping) else queries
    pairs = [
        (f"query{i}", item) if isinstance(item, str) else (item.id, item.seq) if hasattr(item, "seq") else item
        for i, item in enumerate(items, 1)
    ]
    return [(str(name), str(sequence)) for name, sequence in pairs]


class Searcher:
    """Takes the options of `plmdb.search`. One searcher may serve several threads."""

    def __init__(self, target: StrPath, **options: Any) -> None:
        sides = Sides.open(target, target, Options.of(**options)).embedded().indexed()
        self._target, self._options = sides.target, sides.options
        self._recipe = sides.recipe.through(find_model(self._options.model) if self._options.model else None)
        self._candidates_recipe = sides.candidates_recipe() if self._options.scoring in (None, "codes") else None
        # Loads the models and the kernels, but embeds no candidates.
        if self._candidates_recipe:
            self._sides([("query", "M")])
        else:
            self.search("M")

    def _sides(self, queries: list[tuple[str, str]]) -> Sides:
        proteins = [clean_sequence(to_bytes(text), f"query {name}", Counter()) for name, text in queries]
        if not proteins or not all(proteins):
            raise PlmdbError(f"query {queries[proteins.index(b'')][0]}: is empty" if proteins else "no query was given")
        sequences = Sequences.in_memory(proteins, [to_bytes(name) for name, _ in queries])

        def side(recipe: Recipe) -> Side:
            parts = list(embed_rows(sequences, np.arange(len(proteins)), recipe, self._options))
            return Side(sequences, Embedding.in_memory(parts, recipe))

        coded = side(self._candidates_recipe) if self._candidates_recipe else None
        return Sides(side(self._recipe), self._target, self._options, coded_query=coded)

    def search(self, queries: Queries, columns: str = DEFAULT_COLUMNS) -> HitTable:
        """`queries` is a sequence, several, a mapping from ids to them, pairs, or Biopython's records."""
        layout, sides = Layout.of(columns, 0, "blast"), self._sides(_named(queries))
        found = search_hits(sides, layout.needs_prediction)
        batches = [Rows(sides.query.sequences, sides.target.sequences, hits, mmseqs=False) for hits in found]
        return HitTable({name: np.concatenate([rows.array(name) for rows in batches]) for name in layout.columns})
