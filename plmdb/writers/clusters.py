"""The three files of MMseqs2's easy-cluster."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

from plmdb.db.sequences import Sequences
from plmdb.options import StrPath
from plmdb.readers.identifiers import short_id
from plmdb.readers.kinds import Kind
from plmdb.scoring.hits import Hits
from plmdb.writers.files import refuse_overwrite, write_bytes

_FILES: dict[str, Kind] = {
    "_cluster.tsv": "text",
    "_rep_seq.fasta": "FASTA sequences",
    "_all_seqs.fasta": "FASTA sequences",
}


@contextmanager
def cluster_files(
    prefix: StrPath, inputs: Iterable[StrPath], short_ids: bool
) -> Iterator[Callable[[Sequences, Iterable[Hits]], None]]:
    """They are opened first, so that a bad name is refused before any work."""
    for ending in _FILES:
        refuse_overwrite(f"{prefix}{ending}", *inputs)
    with ExitStack() as stack:
        table, leaders, every = (
            stack.enter_context(write_bytes(f"{prefix}{end}", kind)) for end, kind in _FILES.items()
        )

        def write(sequences: Sequences, clusters: Iterable[Hits]) -> None:
            name = (lambda row: short_id(sequences.id(row))) if short_ids else sequences.id
            for hits in clusters:
                for representative, member in zip(hits.queries.tolist(), hits.columns["target"].tolist(), strict=True):
                    record = sequences.fasta(member)
                    if member == representative:
                        leaders.write(record)
                        every.write(b">%s\n" % (leader := name(representative)))
                    every.write(record)
                    table.write(b"%s\t%s\n" % (leader, name(member)))

        yield write
