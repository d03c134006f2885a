"""Search Pfam's models with HMMER."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from plmdb.db.domains import Domain
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.pfam import bare
from plmdb.readers.text import read_bytes


def search_models(
    path: StrPath, proteins: Sequence[bytes], threads: int, skip: int
) -> Iterator[list[tuple[int, Domain]]]:
    """For each model after the first `skip`, its domains above the gathering thresholds, with their proteins' places.

    Models are streamed, so their number is not yet known: the E-values are those of a search with one.
    """
    from pyhmmer import easel, errors, hmmsearch, plan7

    alphabet = easel.Alphabet.amino()
    texts = (easel.TextSequence(name=str(i), sequence=protein.decode()) for i, protein in enumerate(proteins))
    block = easel.DigitalSequenceBlock(alphabet, (text.digitize(alphabet) for text in texts))

    def searches() -> Iterator[Any]:
        try:
            # Given the path of an archive, HMMER would hand it to a shell.
            with read_bytes(path) as file, plan7.HMMFile(file) as models:
                rest = itertools.islice(models, skip, None)
                yield from hmmsearch(rest, block, cpus=threads, Z=1, bit_cutoffs="gathering", parallel="queries")
        except errors.MissingCutoffs as error:
            raise PlmdbError(f"{path}: a model has no gathering threshold; give Pfam-A.hmm") from error
        except (ValueError, EOFError) as error:
            raise PlmdbError(f"{path}: not a whole file of protein HMMs ({error}); give Pfam-A.hmm") from error

    for hits in searches():
        family, name = bare(hits.query.accession or hits.query.name), hits.query.name
        yield [
            (
                int(hit.name),
                Domain(family, d.alignment.target_from, d.alignment.target_to, "", name, d.score, d.i_evalue),
            )
            for hit in hits.included
            for d in hit.domains.included
        ]
