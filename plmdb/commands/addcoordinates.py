import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

import numpy as np

from plmdb.db.coordinates import NO_POINTS, Coordinates, Points, write_coordinates
from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath, path_list
from plmdb.readers.fasta import warn_of
from plmdb.readers.identifiers import match_table, some_of
from plmdb.readers.structures import Chain, read_structures, structure_files
from plmdb.readers.text import to_bytes
from plmdb.scoring.alignment import Proteins, Residues, Scoring
from plmdb.storage.scratch import scratch_table

log = logging.getLogger(__name__)

_LEAST_IDENTITY = 0.9  # of a chain's residues that are paired; a construct may have mutations and tags
_LEAST_SHARE = 0.5  # of the shorter of the two
_GAPS_FOR_LOOPS = Scoring(8, 0, 64, 1)  # BLOSUM62, with cheap long gaps for the loops that have no coordinates


def _names(chain: Chain) -> set[str]:
    """Those under which a database may have it: ours, the PDB's, or an AlphaFold model's accession."""
    entries = {chain.entry}
    if code := re.fullmatch(r"(?:pdb)?(\d[A-Za-z0-9]{3})", chain.entry):
        entries |= {code[1].lower(), code[1].upper()}
    if model := re.match(r"AF-(\w+(?:-\d+)?)-F1\b", chain.entry):
        entries.add(model[1])
    return {f"{entry}_{chain.name}" for entry in entries} | (entries if chain.is_alone else set())


def _placed(letters: bytes, points: Points, protein: bytes) -> Points | None:
    """A chain's points at the protein's residues; None if it is another protein."""
    if letters == protein:
        return points
    chain, whole = (Residues.plain(np.frombuffer(text, np.uint8)) for text in (letters, protein))
    traces = _GAPS_FOR_LOOPS.aligner(chain).traces(*Proteins.one(whole))
    if traces.identities[0] < max(_LEAST_IDENTITY * traces.pairs[0], _LEAST_SHARE * min(len(letters), len(protein))):
        return None
    _, in_chain, in_protein = traces.paired_positions(0, np.zeros(1, int))
    placed = np.full((len(protein), 3), np.nan, np.float32)
    placed[in_protein] = points[in_chain]
    return placed


def addcoordinates(database: StrPath, structures: StrPath | Sequence[StrPath]) -> None:
    """Attach the chains of PDB and mmCIF files, or folders of them, to the proteins with their ids."""
    sequences, sources, notes = Sequences.open(database), path_list(structures), Counter[str]()
    if empty := [source for source in sources if not structure_files(source)]:
        raise PlmdbError(f"{empty[0]}: is no PDB or mmCIF file, nor a folder that holds one")
    earlier = None
    with suppress(PlmdbError):  # what is out of date is replaced
        earlier = Coordinates.find(sequences)
    records = (
        [to_bytes(name), to_bytes(chain.id), chain.sequence, chain.coordinates.tobytes()]
        for source in sources
        for chain in read_structures(source, notes)
        for name in sorted(_names(chain))
    )
    with closing(scratch_table("chains", "name, id, letters, points", records)) as table:
        match_table(table, "chains", "name", map(sequences.id, range(len(sequences))))
        table.execute("CREATE INDEX by_row ON chains (name_row)")
        attached: set[bytes] = set()

        def each_protein() -> Iterator[Points]:
            for row in range(len(sequences)):
                for name, letters, points in table.execute(
                    "SELECT id, letters, points FROM chains WHERE name_row = ? ORDER BY rowid", [row]
                ):
                    placed = _placed(letters, np.frombuffer(points, np.float32).reshape(-1, 3), sequences[row])
                    if placed is not None:
                        attached.add(name)
                        yield placed
                        break
                else:
                    yield earlier[row] if earlier else NO_POINTS
            if not attached:
                raise PlmdbError(f"{database}: no chain has the id and the sequence of one of its proteins")

        write_coordinates(sequences, each_protein())
        others = {name for (name,) in table.execute("SELECT id FROM chains")} - attached
    warn_of(notes, ", ".join(sources))
    if others:
        log.warning("%s: %d chains match no protein by id and sequence: %s", database, len(others), some_of(others))
    log.info("%s: attached %s chains", database, f"{len(attached):,}")
