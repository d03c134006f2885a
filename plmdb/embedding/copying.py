"""Make a database from rows of others, with their embeddings and all else that belongs to them."""

from collections import Counter
from collections.abc import Sequence

from plmdb.db.attributes import ALIGNMENTS, ATTRIBUTES
from plmdb.db.coordinates import write_coordinates
from plmdb.db.copying import (
    Selection,
    copied_points,
    copy_attributes,
    copy_domains,
    copy_records,
    with_attributes,
    with_coordinates,
)
from plmdb.db.domains import Domains
from plmdb.db.embeddings import Detail
from plmdb.db.sequences import Sequences, writing_sequences
from plmdb.embedding.layers import write_embedding
from plmdb.embedding.plan import Holdings, LayerPlan, same_kind
from plmdb.options import Resources, StrPath
from plmdb.parallel import Workers
from plmdb.readers.fasta import warn_of


def _copy_sequences(parts: Sequence[Selection], output: StrPath, drop_embedded: bool) -> Sequences:
    notes: Counter[str] = Counter()
    with writing_sequences(output, notes, drop_embedded=drop_embedded) as writer:
        copy_records(parts, writer)
    warn_of(notes, output)
    return Sequences.open(output)


def copy_proteins(parts: Sequence[Selection], output: StrPath, drop_embedded: bool, threads: int | None = None) -> None:
    """Rows must rise. Where only some parts have an embedding, the others' proteins are embedded to match."""
    embeddings = [embedding for source, _ in parts for embedding in Holdings.open(source.layer.database).current]
    annotated = [(source, stored) for source, _ in parts if (stored := Domains.find(source))]
    attached = [with_attributes((source for source, _ in parts), name) for name in (ATTRIBUTES, ALIGNMENTS)]
    structures = with_coordinates(source for source, _ in parts)
    made = _copy_sequences(parts, output, drop_embedded)
    copy_domains(annotated, made, is_partial=len(annotated) < len(parts))
    for layers in attached:
        copy_attributes(layers, made)
    if structures:
        write_coordinates(made, (copied_points(structures, made, row) for row in range(len(made))))
    with Workers(threads).working() as workers:
        while embeddings:
            encoder = embeddings[0].encoder
            kind = [other for other in embeddings if same_kind(other.encoder, encoder)]
            embeddings = [other for other in embeddings if other not in kind]
            precisions, codes, states, _ = zip(*(embedding.detail for embedding in kind), strict=True)
            detail = Detail("fast" if "fast" in precisions else "float32", all(codes), all(states))
            borrows = any(embedding.segments for embedding in kind)
            plan = LayerPlan.making(Holdings.open(output, skip_damaged=True), encoder, detail, detail.codes and borrows)
            write_embedding(plan, Resources(), workers, kind)
