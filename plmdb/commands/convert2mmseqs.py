from collections.abc import Sequence

from plmdb.db.sequences import Sequences
from plmdb.errors import UsageError
from plmdb.options import StrPath, path_list
from plmdb.readers import mmseqs
from plmdb.readers.identifiers import short_id
from plmdb.readers.mmseqs_results import EXPORT_LAYER, mmseqs_keys, open_result
from plmdb.readers.text import to_bytes
from plmdb.storage.atomic import replacing
from plmdb.storage.layer import is_current
from plmdb.storage.writer import commit, draft_layer
from plmdb.writers.files import refuse_other_kind, refuse_overwrite
from plmdb.writers.mmseqs import export_result, write_mmseqs


def _export_sequences(sequences: Sequences, output: StrPath) -> None:
    database, identity = sequences.layer.database, sequences.layer.fingerprint
    if "keys" not in sequences.layer.arrays and not is_current(database, EXPORT_LAYER, identity):
        with draft_layer(database, EXPORT_LAYER) as draft:
            commit(draft, identity)
    keys = mmseqs_keys(sequences)
    write_mmseqs(f"{output}_h", mmseqs.GENERIC, ((key, sequences.header(row) + b"\n") for row, key in enumerate(keys)))
    with replacing(f"{output}.lookup", follow=False) as lookup, lookup.open("wb") as file:
        file.writelines(
            b"%d\t%s\t%d\n" % (key, short_id(sequences.id(row)), sequences.source_of(row))
            for row, key in enumerate(keys)
        )
    with replacing(f"{output}.source", follow=False) as source:
        source.write_bytes(to_bytes("".join(f"{i}\t{name}\n" for i, name in enumerate(sequences.source_names))))
    write_mmseqs(output, mmseqs.PROTEINS, ((key, sequences[row] + b"\n") for row, key in enumerate(keys)))


def convert2mmseqs(inputs: StrPath | Sequence[StrPath], output: StrPath) -> None:
    """Write a database, or `[query, target, result]`, in MMseqs2's format."""
    paths = path_list(inputs)
    if len(paths) not in (1, 3):
        raise UsageError("give DB OUT for a sequence database, or Q T RESULT OUT for a result")
    refuse_overwrite(output, *paths)
    refuse_other_kind(output, "an MMseqs2 sequence database" if len(paths) == 1 else "another MMseqs2 database")
    if len(paths) == 1:
        _export_sequences(Sequences.open(paths[0]), output)
    else:
        query, target = map(Sequences.open, paths[:2])
        export_result(output, query, target, open_result(paths[2], query, target))
