"""A code space: what residue codes and vectors mean, whichever encoder wrote them."""

from dataclasses import dataclass, field

import numpy as np

from plmdb.models.heads import CODE_NORM, Floats, unit
from plmdb.scoring.alignment import Proteins, Residues, Scoring


@dataclass(frozen=True)
class CodeSpace:
    """Two sides can be compared if they share one."""

    name: str
    scoring: Scoring = field(compare=False)
    window: int = field(compare=False)  # the residues that a vector of part of a protein stands for
    background: Floats = field(compare=False)  # the mean square of each component of a unit vector

    def rescaled(self, vector: Floats) -> Floats:
        """A whole protein's vector in this direction."""
        return unit(vector) / np.maximum(unit(vector) ** 2 @ self.background, 1e-12) ** 0.25


def repetitiveness(scoring: Scoring, protein: Residues) -> float:
    """A protein's score against its own reverse, in perfect matches."""
    return scoring.aligner(protein).scores(*Proteins.one(protein.reversed()))[0] / CODE_NORM**2
