"""Import Pfam annotations: pfam_scan, domtblout, InterProScan TSV, PLMSearch's JSON and our own table."""

import itertools
import json
import logging
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from plmdb.db.domains import Domain
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.identifiers import match_table
from plmdb.readers.pfam import Families, bare
from plmdb.readers.text import read_text, to_bytes
from plmdb.storage.scratch import scratch_table

log = logging.getLogger(__name__)

_FAMILY = re.compile(r"PF\d{5,}(\.\d+)?")
_NO_TITLE = re.compile(r"PF\d{5}|\s\d+\s+\d+\s")  # a family, or a start and an end
_FALLBACK_EVALUE = 0.01  # HMMER's own inclusion threshold
_OUR_COLUMNS = 8
_FORMATS = "pfam_scan output, an hmmscan or hmmsearch domtblout, InterProScan TSV or PLMSearch's JSON"


def _number(text: str) -> float:
    return math.nan if text in ("", "-") else float(text)


def _clan(text: str) -> str:
    return text if text.startswith("CL") else ""


class _Line(NamedTuple):
    protein: str
    domain: Domain | None  # None only names the protein
    sequence_bits: float | None = None  # given if thresholds and the overlap rule have yet to be applied


class _Reader:
    """Each line shows its format, so files that were joined or lost their header still read."""

    def __init__(self, path: StrPath, families: Families, is_protein: Callable[[str], bool]) -> None:
        self._path, self._families, self._is_protein = path, families, is_protein
        self._is_scan: bool | None = None  # as the last domtblout line showed
        self.thresholded = False
        self._by_name = {name: family for family, name in families.names.items()}

    def _model_comes_first(self, words: list[str]) -> bool:
        """hmmscan names the model first, and hmmsearch the protein. The first sign that tells them apart decides."""
        first, second = words[0], words[3]
        first_length, second_length, model_end, protein_end = (int(words[i]) for i in (2, 5, 16, 20))
        signs = (
            (bool(_FAMILY.fullmatch(words[1])), bool(_FAMILY.fullmatch(words[4]))),
            (first in self._by_name, second in self._by_name),
            (self._is_protein(second), self._is_protein(first)),
            (words[1] != "-", words[4] != "-"),
            (
                protein_end > first_length or model_end > second_length,
                protein_end > second_length or model_end > first_length,
            ),
        )
        self._is_scan = next((for_scan for for_scan, for_search in signs if for_scan != for_search), self._is_scan)
        if self._is_scan is None and first != second and self._is_protein(first):
            raise PlmdbError(f"{self._path}: {first} and {second} are both proteins' ids; give the models other names")
        return bool(self._is_scan)

    def _domtblout(self, words: list[str]) -> _Line:
        (name, accession), protein = (words[:2], words[3]) if self._model_comes_first(words) else (words[3:5], words[0])
        family = bare(accession) if _FAMILY.fullmatch(accession) else self._by_name.get(name, name)
        domain = Domain(family, int(words[17]), int(words[18]), "", name, float(words[13]), float(words[12]))
        return _Line(protein, domain, float(words[7]))

    def _parse(self, line: str) -> _Line | None:
        words, cells = line.split(), [cell.strip(' "\n') for cell in line.rstrip().split("\t")]
        if len(cells) >= 9 and re.fullmatch(r"[0-9a-fA-F]{32}", cells[1]):
            if cells[3].lower() != "pfam":
                return None
            return _Line(
                cells[0].split()[0], Domain(bare(cells[4]), int(cells[6]), int(cells[7]), evalue=_number(cells[8]))
            )
        if len(words) >= 15 and _FAMILY.fullmatch(words[5]):
            start, end, bits, evalue = int(words[1]), int(words[2]), float(words[11]), float(words[12])
            return _Line(words[0], Domain(bare(words[5]), start, end, _clan(words[14]), words[6], bits, evalue))
        if (len(cells) == _OUR_COLUMNS and cells[1]) or (4 <= len(cells) < 11 and _FAMILY.fullmatch(cells[1])):
            clan, name, *scores = (cells[4:] + [""] * 4)[:4]
            start, end, name = int(cells[2]), int(cells[3]), name.strip("-")
            return _Line(cells[0], Domain(bare(cells[1]), start, end, _clan(clan), name, *map(_number, scores)))
        if len(words) >= 22:
            return self._domtblout(words)
        raise ValueError

    def lines(self, lines: Iterable[str]) -> Iterator[_Line]:
        titles, has_begun = 0, False
        for number, line in enumerate(lines, 1):
            if line.startswith("#") or not line.strip():
                self.thresholded |= bool(re.search(r"--cut_(ga|tc|nc)", line))
                continue
            try:
                if parsed := self._parse(line):
                    has_begun = True
                    yield parsed
            except (ValueError, KeyError, IndexError) as error:
                titles += 1
                if has_begun or titles > 3 or _NO_TITLE.search(line):
                    raise PlmdbError(
                        f"{self._path}: line {number} is not a whole line of {_FORMATS}; "
                        "a table needs tabs between its cells, and plain numbers"
                    ) from error

    def json(self, text: str) -> Iterator[_Line]:
        try:
            for name, clans in json.loads(text).items():
                yield _Line(name.split()[0], None)
                yield from (
                    _Line(name.split()[0], Domain(bare(family), clan=_clan(clan))) for family, clan in clans.items()
                )
        except (ValueError, AttributeError, IndexError, RecursionError) as error:
            raise PlmdbError(
                f"{self._path}: not PLMSearch's JSON, which maps each id to its families ({error})"
            ) from error

    def is_significant(self, domain: Domain, sequence_bits: float) -> bool:
        if self.thresholded or domain.family not in self._families.thresholds:
            return self.thresholded or domain.evalue <= _FALLBACK_EVALUE
        for_sequence, for_domain = self._families.thresholds[domain.family]
        return sequence_bits >= for_sequence and domain.bits >= for_domain


def read_annotations(
    path: StrPath, families: Families, ids: Iterable[bytes], is_protein: Callable[[str], bool] = lambda _: False
) -> Iterator[tuple[int, list[Domain]]]:
    """The rows among `ids` that have annotations, rising, and their domains. The file may be larger than memory."""
    reader, weak = _Reader(path, families, is_protein), 0
    with read_text(path) as file:
        head = list(itertools.islice(file, 20))
        is_json = "".join(head).lstrip().startswith("{")
        lines = reader.json("".join(head) + file.read()) if is_json else reader.lines(itertools.chain(head, file))
        table = scratch_table(
            "lines", "protein, facts", ((to_bytes(line.protein), json.dumps(line[1:])) for line in lines)
        )
    with closing(table):
        if not table.execute("SELECT 1 FROM lines").fetchone():
            raise PlmdbError(f"{path}: holds no domain; give {_FORMATS}")
        unknown = match_table(table, "lines", "protein", ids)
        known = "SELECT protein_row, facts FROM lines WHERE protein_row NOT NULL"
        if unknown and not table.execute(f"{known} LIMIT 1").fetchone():
            raise PlmdbError(
                f"{path}: none of its ids ({unknown.examples}) is in the database; give its own annotations"
            )
        if unknown:
            log.warning("%s: %d ids match no protein: %s", path, *unknown)
        for row, group in itertools.groupby(
            table.execute(f"{known} ORDER BY protein_row, rowid"), operator.itemgetter(0)
        ):
            facts = map(json.loads, dict.fromkeys(text for _, text in group))
            found = [(families.described(Domain(*values)), bits) for values, bits in facts if values]
            strong = [domain for domain, bits in found if bits is not None and reader.is_significant(domain, bits)]
            resolved = [domain for domain, bits in found if bits is None]
            weak += len(found) - len(strong) - len(resolved)
            yield row, list(dict.fromkeys(resolved + families.without_overlaps(strong)))
    if weak:
        log.warning("%s: left out %d domains below the gathering threshold, or else above E = 0.01", path, weak)
