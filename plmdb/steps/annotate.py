"""Search a database's proteins with Pfam's models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plmdb.db.domains import Domains, DomainWriter
from plmdb.db.draft import Draft
from plmdb.db.layer import Layer
from plmdb.exchange.pfam import search_models
from plmdb.memory import threads_within
from plmdb.parallel import chunks, runs, sizes
from plmdb.progress import progress
from plmdb.scoring.domains import Domain, Families
from plmdb.steps.jobs import Job

RESIDUES_PER_PASS = 5_000_000  # enough to make reading the models again negligible
_COST_PER_PROTEIN = 50  # in residues: short proteins take memory too
_BYTES_PER_PROTEIN = 56  # with one domain


@dataclass(frozen=True)
class PfamJob(Job):
    """A pass takes some proteins through all models, and can last hours. So a checkpoint also holds its domains."""

    hmm: Path
    families: Families
    sources: list[str]

    unit_residues = 2**19

    def disk(self, rows: range) -> float:
        return _BYTES_PER_PROTEIN * len(rows)

    def _search(self, draft: Draft, rows: range, bar: Any) -> list[list[Domain]]:
        is_begun = (draft.state.get("row"), draft.state.get("stop")) == (rows.start, rows.stop)
        models, found = (draft.state["models"], draft.state["found"]) if is_begun else (0, [])
        threads = threads_within(self.options.split_memory_limit, self.options.threads)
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

    def append(self, draft: Draft, rows: range, part: Layer | None, first: int) -> None:
        writer = DomainWriter(draft)
        if part:
            stored = Domains(part, None)
            for run in chunks(rows, 10_000):
                writer.add([stored[row - first] for row in run])
                draft.reached(row=run.stop)
            return
        costs = (length + _COST_PER_PROTEIN for length in sizes(self.sequences.offsets, rows))
        passes = list(runs(costs, RESIDUES_PER_PASS, rows.start))
        with progress("Searching Pfam", len(passes) * len(self.families.names), "models") as bar:
            for run in passes:
                writer.add(self._search(draft, run, bar))
                draft.reached(row=run.stop)

    def finish(self, draft: Draft) -> dict[str, Any]:
        DomainWriter(draft).finish()
        return {"sequences": self.sequences.layer.fingerprint, "sources": self.sources}
