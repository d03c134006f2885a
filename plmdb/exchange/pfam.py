"""Read Pfam's own files, and search its models."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from plmdb.db.layer import StrPath
from plmdb.errors import PlmdbError
from plmdb.exchange.streams import read_text
from plmdb.scoring.domains import Domain, Families


def bare(accession: str) -> str:
    return re.sub(r"^(PF\d+)\.\d+$", r"\1", accession)


def _read_dat(lines: Iterable[str]) -> Families:
    families, nested = Families(), set()
    for is_end, record in itertools.groupby(lines, lambda line: line.startswith("//")):
        tags = [line.split(None, 2)[1:] for line in record if line.startswith("#=GF") and len(line.split()) > 2]
        values = {tag: value.strip() for tag, value in tags}
        if is_end or not values:
            continue
        family = bare(values["AC"])
        families.names[family] = values["ID"]
        if "CL" in values:
            families.clans[family] = values["CL"]
        if "GA" in values:
            sequence, domain = map(float, values["GA"].replace(";", " ").split())
            families.thresholds[family] = sequence, domain
        nested |= {frozenset((values["ID"], value.strip(" ;\n"))) for tag, value in tags if tag == "NE"}
    families.nested = nested
    return families


def _read_clans_table(lines: Iterable[str]) -> Families:
    families = Families()
    for line in lines:
        family, *rest = (cell.strip(' "\n') for cell in line.split("\t"))
        if re.fullmatch(r"PF\d+(\.\d+)?", family):
            clan, _, families.names[bare(family)] = rest[:3]
            if clan.startswith("CL"):
                families.clans[bare(family)] = clan
    return families


def read_families(path: StrPath) -> Families:
    """From Pfam-A.hmm.dat or Pfam-A.clans.tsv."""
    with read_text(path) as file:
        head = list(itertools.islice(file, 50))
        reader = _read_dat if any(line.startswith("#=GF") for line in head) else _read_clans_table
        problem = PlmdbError(f"{path}: not a whole Pfam-A.hmm.dat or Pfam-A.clans.tsv; download one of them from Pfam")
        try:
            families = reader(itertools.chain(head, file))
        except (KeyError, ValueError) as error:
            raise problem from error
    if not families.names:
        raise problem
    return families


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
            with plan7.HMMFile(path) as models:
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
