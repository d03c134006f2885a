"""Choose how hits are written, and write them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from plmdb.db.coordinates import required_coordinates
from plmdb.db.domains import Domains
from plmdb.db.sequences import Sequences
from plmdb.errors import UsageError
from plmdb.options import (
    AS_BLAST_MEANS_THEM,
    BLAST_COLUMNS,
    BLAST_DEFAULT_COLUMNS,
    COLUMNS,
    DEFAULT_COLUMNS,
    FORMAT_MODES,
    STRUCTURE_COLUMNS,
    StrPath,
)
from plmdb.parallel import Workers
from plmdb.scoring.hits import Hits
from plmdb.writers import reports
from plmdb.writers.cells import join_cells
from plmdb.writers.columns import SCORES, Rows, attributes_with
from plmdb.writers.files import write_bytes
from plmdb.writers.html import html_report

Write = Callable[[Sequences, Sequences, Iterable[Hits]], None]
_FROM_POSITIVES = ("ppos", "positive", "ppositive")
_REPORTS = {"3": html_report, "pairs": reports.aligned_pairs, "fasta": reports.hit_sequences}
_BEST_COLUMNS = "query,target,description,pident,qcov,tcov,evalue"


def _is_attribute(name: str) -> bool:
    return name.startswith(("q:", "t:"))


@dataclass(frozen=True)
class Layout:
    titles: tuple[str, ...]  # the columns, as the user named them
    columns: tuple[str, ...]
    mode: str
    mmseqs: bool

    @classmethod
    def of(
        cls,
        format_output: str | None,
        format_mode: int | str | None = None,
        dialect: str | None = None,
        stored: Collection[str] = ("evalue",),
    ) -> "Layout":
        mode, dialect = str(format_mode or 0), dialect or "blast"
        if mode not in FORMAT_MODES or dialect not in ("blast", "mmseqs"):
            raise UsageError(f"--format-mode is one of {', '.join(FORMAT_MODES)}, and --dialect is blast or mmseqs")
        if format_output and mode not in ("0", "4", "commented", "best"):
            raise UsageError(
                f"--format-mode {mode} has fixed columns; use --format-output with 0, 4, commented or best"
            )
        latest = ("similarity", "predtm") if "similarity" in stored else ("prefscore",)
        scores = [name for name in latest if SCORES[name] in stored]
        default = DEFAULT_COLUMNS if "evalue" in stored else ",".join(["query", "target", *scores])
        default = default.replace("pident", "fident") if dialect == "mmseqs" else default
        if mode == "2":
            default += ",qlen,tlen"
        elif mode == "best":
            default = _BEST_COLUMNS
        titles = tuple(re.findall(r"[^\s,]+", re.sub(r"\bstd\b", BLAST_DEFAULT_COLUMNS, format_output or default)))
        meanings = BLAST_COLUMNS | AS_BLAST_MEANS_THEM if BLAST_COLUMNS.keys() & titles else {}
        names = tuple(meanings.get(title, title) for title in titles)
        if unknown := [name for name in names or ("",) if name not in COLUMNS and not _is_attribute(name)]:
            raise UsageError(f"--format-output: {unknown[0]!r} is not a column; choose from {', '.join(COLUMNS)}")
        return cls(titles, names, mode, dialect == "mmseqs")

    @property
    def scores(self) -> set[str]:
        """The result's optional columns that it shows."""
        return {SCORES[name] for name in self.columns if name in SCORES}

    def check_attributes(self, query: Sequences, target: Sequences) -> None:
        """Refuse, before any long work, columns that the two sides cannot give."""
        for name in self.columns:
            sequences = query if name[0] == "q" else target
            if _is_attribute(name):
                attributes_with(sequences, name[2:])
            elif name in STRUCTURE_COLUMNS:
                for side in (query, target):
                    required_coordinates(side, f"--format-output {name}")
            elif name[1:] == "pfam" and not Domains.find(sequences):
                raise UsageError(f"--format-output {name} needs a database on which plmdb pfamannotate has been run")

    @property
    def needs_backtraces(self) -> bool:
        return self.mode in ("3", "pairs", "a3m") or bool(
            {"qaln", "taln", "cigar", *_FROM_POSITIVES, *STRUCTURE_COLUMNS} & set(self.columns)
        )

    @property
    def hits_per_batch(self) -> int:
        """Rows with sequences are long."""
        return 2**10 if self.needs_backtraces or {"qseq", "tseq"} & set(self.columns) else 2**14

    def _text(self, batches: Iterable[Rows], workers: Workers) -> Iterator[bytes]:
        if self.mode in _REPORTS:
            yield from _REPORTS[self.mode](batches)
        elif self.mode == "commented":
            yield from reports.commented_table(batches, self.columns)
        else:
            if self.mode in ("4", "best"):
                yield "\t".join(self.titles).encode() + b"\n"
            if self.mode == "best":
                yield from reports.best_hits(batches, self.columns)
            else:
                yield from workers.map(lambda rows: join_cells([rows.cells(name) for name in self.columns]), batches)

    @contextmanager
    def writer(self, output: StrPath, workers: Workers) -> Iterator[Write]:
        """Opens the output at once, so that a bad path is found before any long work."""

        def rows(query: Sequences, target: Sequences, batches: Iterable[Hits]) -> Iterator[Rows]:
            return (Rows(query, target, hits, self.mmseqs, workers.threads) for hits in batches)

        if self.mode == "a3m":
            folder = reports.a3m_folder(output)
            yield lambda *found: reports.write_a3m(folder, rows(*found))
        else:
            with write_bytes(output, "FASTA sequences" if self.mode == "fasta" else "text") as file:
                yield lambda *found: file.writelines(self._text(rows(*found), workers))
