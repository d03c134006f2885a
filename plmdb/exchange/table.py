"""Choose how hits are written, and write them."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from plmdb.db.layer import StrPath
from plmdb.db.sequences import Sequences
from plmdb.errors import UsageError
from plmdb.exchange import reports
from plmdb.exchange.cells import join_cells
from plmdb.exchange.columns import SCORES, Rows
from plmdb.exchange.html import html_report
from plmdb.exchange.streams import write_bytes
from plmdb.options import COLUMNS, DEFAULT_COLUMNS, FORMAT_MODES
from plmdb.parallel import ordered_map
from plmdb.scoring.hits import Hits

Write = Callable[[Sequences, Sequences, Iterable[Hits]], None]
_REPORTS = {"3": html_report, "pairs": reports.aligned_pairs, "fasta": reports.hit_sequences, "best": reports.best_hits}


@dataclass(frozen=True)
class Layout:
    columns: tuple[str, ...]
    mode: str
    mmseqs: bool

    @classmethod
    def of(
        cls, format_output: str | None, format_mode: int | str, dialect: str, stored: Collection[str] = ("evalue",)
    ) -> "Layout":
        mode = str(format_mode)
        if mode not in FORMAT_MODES or dialect not in ("blast", "mmseqs"):
            raise UsageError(f"--format-mode is one of {', '.join(FORMAT_MODES)}, and --dialect is blast or mmseqs")
        if format_output and mode not in ("0", "4", "commented"):
            raise UsageError(f"--format-mode {mode} has fixed columns; use --format-output with 0, 4 or commented")
        latest = ("similarity", "predtm") if "similarity" in stored else ("prefscore",)
        scores = [name for name in latest if SCORES[name] in stored]
        default = DEFAULT_COLUMNS if "evalue" in stored else ",".join(["query", "target", *scores])
        default = default.replace("pident", "fident") if dialect == "mmseqs" else default
        names = tuple((format_output or default + ",qlen,tlen" * (mode == "2")).replace(",", " ").split())
        if unknown := [name for name in names or ("",) if name not in COLUMNS]:
            raise UsageError(f"--format-output: {unknown[0]!r} is not a column; choose from {', '.join(COLUMNS)}")
        return cls(names, mode, dialect == "mmseqs")

    @property
    def needs_prediction(self) -> bool:
        return bool({"similarity", "predtm"} & set(self.columns))

    @property
    def needs_backtraces(self) -> bool:
        return self.mode in ("3", "pairs", "a3m") or bool({"qaln", "taln", "cigar", "ppos"} & set(self.columns))

    @property
    def hits_per_batch(self) -> int:
        """Rows with sequences are long."""
        return 2**10 if self.needs_backtraces or {"qseq", "tseq"} & set(self.columns) else 2**14

    def _text(self, batches: Iterable[Rows], threads: int | None) -> Iterator[bytes]:
        if self.mode in _REPORTS:
            yield from _REPORTS[self.mode](batches)
        elif self.mode == "commented":
            yield from reports.commented_table(batches, self.columns)
        else:
            if self.mode == "4":
                yield "\t".join(self.columns).encode() + b"\n"
            yield from ordered_map(
                lambda rows: join_cells([rows.cells(name) for name in self.columns]), batches, threads
            )

    @contextmanager
    def writer(self, output: StrPath, threads: int | None) -> Iterator[Write]:
        """Opens the output at once, so that a bad path is found before any long work."""

        def rows(query: Sequences, target: Sequences, batches: Iterable[Hits]) -> Iterator[Rows]:
            return (Rows(query, target, hits, self.mmseqs) for hits in batches)

        if self.mode == "a3m":
            folder = reports.a3m_folder(output)
            yield lambda *found: reports.write_a3m(folder, rows(*found))
        else:
            with write_bytes(output) as file:
                yield lambda *found: file.writelines(self._text(rows(*found), threads))
