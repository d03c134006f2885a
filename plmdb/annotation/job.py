"""Search a database's proteins with Pfam's models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from plmdb.annotation.hmmer import search_models
from plmdb.batching import chunks, runs, sizes
from plmdb.db.domains import Domain, Domains, DomainWriter
from plmdb.db.sequences import Sequences
from plmdb.parallel import Workers
from plmdb.progress import progress
from plmdb.readers.pfam import Families
from plmdb.storage.draft import Draft
from plmdb.storage.jobs import Job, Part

RESIDUES_PER_PASS = 5_000_000  # enough to make reading the models again negligible
_COST_PER_PROTEIN = 50  # in residues: short proteins take memory too
_BYTES_PER_PROTEIN = 56  # with one domain


@dataclass(frozen=True)
class PfamJob(Job):
    """A pass takes some proteins through all models, and can last hours. So a checkpoint also holds its domains."""

    sequences: Sequences
    hmm: Path
    families: Families
    sources: list[str]

    unit_residues = 2**19

    @property
    def offsets(self) -> NDArray[Any]:
        return self.sequences.offsets

    def disk(self, rows: range) -> float:
        return _BYTES_PER_PROTEIN * len(rows)

    def _search(self, draft: Draft, rows: range, threads: int, bar: Any) -> list[list[Domain]]:
        is_begun = (draft.state.get("row"), draft.state.get("stop")) == (rows.start, rows.stop)
        models, found = (draft.state["models"], draft.state["found"]) if is_begun else (0, [])
        bar.update(models)
        for hits in search_models(self.hmm, [self.sequences[row] for row in rows], threads, models):
            models += 1
            found += hits
            draft.reached(row=rows.start, stop=rows.stop, models=models, found=found)
            bar.update()
        domains: list[list[Domain]] = [[] for _ in rows]
        for place, values in found:
            domain = self.families.described(Domain(*values))
            domains[place].append(domain._replace(evalue=domain.evalue * models))  # as hmmscan counts
        return list(map(self.families.without_overlaps, domains))

    def append(self, draft: Draft, rows: range, part: Part | None, workers: Workers) -> None:
        writer = DomainWriter(draft)
        if part:
            stored = Domains(part.layer)
            for run in chunks(rows, 10_000):
                writer.add([stored[row - part.first_row] for row in run])
                draft.reached(row=run.stop)
            return
        costs = (length + _COST_PER_PROTEIN for length in sizes(self.sequences.offsets, rows))
        passes = list(runs(costs, RESIDUES_PER_PASS, rows.start))
        with progress("Searching Pfam", len(passes) * len(self.families.names), "models") as bar:
            for run in passes:
                writer.add(self._search(draft, run, workers.threads, bar))
                draft.reached(row=run.stop)

    def finish(self, draft: Draft) -> dict[str, Any]:
        DomainWriter(draft).finish()
        return {"sequences": self.sequences.layer.fingerprint, "sources": self.sources}
