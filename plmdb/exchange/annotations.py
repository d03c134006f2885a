"""Import Pfam annotations: pfam_scan, domtblout, InterProScan TSV, PLMSearch's JSON and our own table."""

import itertools
import json
import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable

from plmdb.db.layer import StrPath
from plmdb.errors import PlmdbError
from plmdb.exchange.pfam import bare
from plmdb.exchange.streams import read_text, to_bytes
from plmdb.scoring.domains import Domain, Families

log = logging.getLogger(__name__)

_FAMILY = re.compile(r"PF\d{5,}(\.\d+)?")
_FALLBACK_EVALUE = 0.01  # HMMER's own inclusion threshold
_FORMATS = "pfam_scan output, an hmmscan or hmmsearch domtblout, InterProScan TSV or PLMSearch's JSON"


def _number(text: str) -> float:
    return math.nan if text in ("", "-") else float(text)


def _clan(text: str) -> str:
    return text if text.startswith("CL") else ""


def table_line(identifier: bytes, domain: Domain) -> bytes:
    cells = (*domain[:3], domain.clan or "-", domain.name or "-", f"{domain.bits:.1f}", f"{domain.evalue:.2g}")
    return identifier + to_bytes("".join(f"\t{cell}" for cell in cells) + "\n")


class _Reader:
    """Each line shows its format, so files that were joined or lost their header still read."""

    def __init__(self, families: Families) -> None:
        self.families = families
        self.resolved: dict[str, list[Domain]] = defaultdict(list)
        self.raw: dict[str, list[tuple[Domain, float]]] = defaultdict(list)  # with the sequence's score
        self.thresholded = False
        self._by_name = {name: family for family, name in families.names.items()}

    def _domtblout(self, words: list[str]) -> None:
        is_scan = not _FAMILY.fullmatch(words[4]) and (_FAMILY.fullmatch(words[1]) or words[0] in self._by_name)
        (name, accession), protein = (words[:2], words[3]) if is_scan else (words[3:5], words[0])
        family = bare(accession) if _FAMILY.fullmatch(accession) else self._by_name[name]
        domain = Domain(family, int(words[17]), int(words[18]), "", name, float(words[13]), float(words[12]))
        self.raw[protein].append((self.families.described(domain), float(words[7])))

    def add(self, line: str) -> None:
        words, cells = line.split(), [cell.strip(' "\n') for cell in line.split("\t")]
        if len(cells) >= 11 and re.fullmatch(r"[0-9a-fA-F]{32}", cells[1]):
            if cells[3].lower() == "pfam":
                domain = Domain(bare(cells[4]), int(cells[6]), int(cells[7]), evalue=_number(cells[8]))
                self.resolved[cells[0].split()[0]].append(domain)
        elif len(words) >= 15 and _FAMILY.fullmatch(words[5]):
            start, end, bits, evalue = int(words[1]), int(words[2]), float(words[11]), float(words[12])
            self.resolved[words[0]].append(Domain(bare(words[5]), start, end, _clan(words[14]), words[6], bits, evalue))
        elif 4 <= len(cells) < 11 and _FAMILY.fullmatch(cells[1]):
            clan, name, *scores = (cells[4:] + [""] * 4)[:4]
            start, end, name = int(cells[2]), int(cells[3]), name.strip("-")
            self.resolved[cells[0]].append(
                Domain(bare(cells[1]), start, end, _clan(clan), name, _number(scores[0]), _number(scores[1]))
            )
        elif len(words) >= 22:
            self._domtblout(words)
        else:
            raise ValueError

    def _significant(self, domain: Domain, sequence_bits: float) -> bool:
        if domain.family not in self.families.thresholds:
            return domain.evalue <= _FALLBACK_EVALUE
        for_sequence, for_domain = self.families.thresholds[domain.family]
        return sequence_bits >= for_sequence and domain.bits >= for_domain

    def finish(self, path: StrPath) -> dict[str, list[Domain]]:
        found = {name: list(map(self.families.described, own)) for name, own in self.resolved.items()}
        weak = 0
        for protein, rows in self.raw.items():
            strong = [row[0] for row in rows if self.thresholded or self._significant(*row)]
            weak += len(rows) - len(strong)
            found.setdefault(protein, []).extend(self.families.without_overlaps(strong))
        if weak:
            log.warning("%s: left out %d domains below the gathering threshold, or else above E = 0.01", path, weak)
        return found


def _read_lines(path: StrPath, lines: Iterable[str], families: Families) -> dict[str, list[Domain]]:
    reader, titles = _Reader(families), 0
    for number, line in enumerate(lines, 1):
        if line.startswith("#") or not line.strip():
            reader.thresholded |= bool(re.search(r"--cut_(ga|tc|nc)", line))
            continue
        try:
            reader.add(line)
        except (ValueError, KeyError, IndexError) as error:
            titles += 1
            if reader.resolved or reader.raw or titles > 3 or _FAMILY.search(line):
                raise PlmdbError(f"{path}: line {number} is not a whole line of {_FORMATS}") from error
    return reader.finish(path)


def _read_json(path: StrPath, text: str, families: Families) -> dict[str, list[Domain]]:
    try:
        found = {
            name.split()[0]: [Domain(bare(family), clan=_clan(clan)) for family, clan in own.items()]
            for name, own in json.loads(text).items()
        }
    except (ValueError, AttributeError, IndexError, RecursionError) as error:
        raise PlmdbError(f"{path}: not PLMSearch's JSON, which maps each id to its families ({error})") from error
    return {name: list(map(families.described, own)) for name, own in found.items()}


def read_annotations(path: StrPath, families: Families) -> dict[bytes, list[Domain]]:
    with read_text(path) as file:
        head = list(itertools.islice(file, 20))
        if "".join(head).lstrip().startswith("{"):
            found = _read_json(path, "".join(head) + file.read(), families)
        else:
            found = _read_lines(path, itertools.chain(head, file), families)
    if not found:
        raise PlmdbError(f"{path}: holds no Pfam domain; give {_FORMATS}")
    return {to_bytes(name): own for name, own in found.items()}
