"""Read a table of TM-scores."""

import csv
from typing import NamedTuple

from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.readers.text import read_text


class TmPair(NamedTuple):
    first: str
    second: str
    score: float
    sample: str = ""


def read_tm_scores(path: StrPath) -> list[TmPair]:
    """Tab-separated, with the columns id1, id2, and either tm or tm1 and tm2, which are averaged."""
    pairs = []
    with read_text(path) as file:
        header: list[str] = []
        for number, cells in enumerate(csv.reader(file, delimiter="\t"), 1):
            cells = [cell.strip() for cell in cells]
            if not header:
                header = [cell.lower() for cell in cells] if "id1" in map(str.lower, cells) else []
            elif any(cells):
                row = dict(zip(header, cells, strict=False))
                try:
                    scores = [float(row[name]) for name in (["tm"] if "tm" in header else ["tm1", "tm2"])]
                    if not all(0 <= score <= 1 for score in scores):
                        raise ValueError
                    pairs.append(TmPair(row["id1"], row["id2"], sum(scores) / len(scores), row.get("sample", "")))
                except (KeyError, ValueError) as error:
                    raise PlmdbError(
                        f"{path}: line {number} needs two ids and TM-scores from 0 to 1, like 0.52"
                    ) from error
    if not pairs:
        raise PlmdbError(f"{path}: no TM-scores; give a tab-separated table with the columns id1, id2 and tm")
    return pairs
