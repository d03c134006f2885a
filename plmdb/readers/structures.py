"""Read the protein chains of PDB and mmCIF files: the residues of the first model that have a C-alpha."""

import codecs
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from plmdb.db.coordinates import FARTHEST
from plmdb.db.sequences import MAX_RESIDUES
from plmdb.errors import PlmdbError, require
from plmdb.readers.kinds import kind_of
from plmdb.readers.text import read_bytes

_NAME = re.compile(r"[^.].*\.(pdb\d*|ent|cif|mmcif)(\.(gz|bz2|xz|zst))?", re.IGNORECASE)
_SUFFIXES = re.compile(r"(\.(pdb\d*|ent|cif|mmcif))?(\.(gz|bz2|xz|zst))?$", re.IGNORECASE)


class Chain(NamedTuple):
    entry: str  # after its file
    name: str
    is_alone: bool  # the file's only protein
    title: str
    sequence: bytes
    coordinates: NDArray[np.float32]  # [residue, 3]

    @property
    def id(self) -> str:
        """As Foldseek names it."""
        return self.entry if self.is_alone else f"{self.entry}_{self.name}"


def structure_files(source: str) -> list[str]:
    """The file itself, or those in a folder and below it. None of a database, or of another kind of file."""
    path = Path(source)
    if not path.is_dir():
        return [source] if kind_of(source) == "a structure" else []
    if (path / "sequences.json").exists():
        return []
    return sorted(str(file) for file in path.rglob("*") if _NAME.fullmatch(file.name) and file.is_file())


def _letter(gemmi: Any, name: str, parents: dict[str, str]) -> str:
    """A modified residue has its parent's."""
    known = (gemmi.find_tabulated_residue(own) for own in (name, parents.get(name, name)))
    letters = (info.one_letter_code.upper() for info in known if info.is_amino_acid())
    return next((letter for letter in letters if letter not in " X"), "X")


def _chains(path: str, entry: str, notes: Counter[str]) -> list[Chain]:
    gemmi = require("gemmi", "structures")
    with read_bytes(path) as file:
        text = file.read().removeprefix(codecs.BOM_UTF8)
    try:
        structure = gemmi.read_structure_string(text, format=gemmi.CoorFormat.Detect)
        title = " ".join(dict(structure.info).get("_struct.title", "").split())
    except (RuntimeError, ValueError, IndexError) as error:
        raise PlmdbError(f"{path}: not a whole PDB or mmCIF file ({error}); download it again") from error
    structure.setup_entities()
    parents, chains = {own.res_id.name: own.parent_comp_id for own in structure.mod_residues}, []
    notes["with several models, of which the first is used"] += len(structure) > 1
    for chain in structure[0] if len(structure) else ():
        notes["left out as ligands"] += len(chain.get_ligands())
        polymer = chain.get_polymer()
        if polymer.check_polymer_type().name not in ("PeptideL", "PeptideD"):
            notes["left out as nucleic acids or other polymers"] += bool(len(polymer))
            continue
        atoms = [(residue.name, residue.find_atom("CA", "*")) for residue in polymer.first_conformer()]
        sequence = "".join(_letter(gemmi, name, parents) for name, atom in atoms if atom).encode()
        coordinates = np.array([atom.pos.tolist() for _, atom in atoms if atom], np.float32)
        if len(sequence) > MAX_RESIDUES or not (np.abs(coordinates) <= FARTHEST).all():
            raise PlmdbError(
                f"{path}: chain {chain.name} has impossible coordinates, or over {MAX_RESIDUES:,} residues"
            )
        if not sequence:
            notes["left out as they have no C-alpha"] += 1
            continue
        entity = structure.get_entity_of(polymer)
        is_partial = bool(entity) and len(entity.full_sequence) > len(sequence)
        notes["with residues that have no C-alpha, and are not in the sequence"] += is_partial
        chains.append(Chain(entry, chain.name, False, title, sequence, coordinates))
    notes["left out as files without a protein"] += not chains
    return [chain._replace(is_alone=len(chains) == 1) for chain in chains]


def read_structures(source: str, notes: Counter[str]) -> Iterator[Chain]:
    """Where folders repeat a file's name, as those of predictions do, its folder becomes part of the id."""
    files = list(map(Path, structure_files(source)))
    places = {(_SUFFIXES.sub("", file.name), file.parent) for file in files}
    folders_with = Counter(stem for stem, _ in places)
    for file in files:
        entry = _SUFFIXES.sub("", file.name)
        if folders_with[entry] > 1:
            entry = str(file.parent.relative_to(source) / entry)
        yield from _chains(str(file), "_".join(entry.split()), notes)
