"""Name each part of a protein by the agreement of its best informative hits, and say how far the name holds."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

Level = Literal["function", "family", "fold"]
UNNAMED = "hypothetical protein"
_UNKNOWN = re.compile(r"hypothetical|uncharacteri[sz]ed|unknown( function| protein|$)|unnamed|\b(duf|upf)\d")
_EMPTY_WORD = re.compile(
    r"putative|probable|predicted|conserved|phage|gene|product|protein|cds|na|(orf|gp)?(\d+[a-z]?)?"
)
_FILLERS = frozenset({"protein", "putative", "probable", "family", "domain", "containing", "like", "homolog"})
_MOST_OVERLAP = 0.25  # of a part, with the parts that better hits have named
_NEARLY_AS_GOOD, _MOST_VOTERS = 0.8, 20  # of the best hit's bits
_SURE = 0.99
_FUNCTION_IDENTITY, _FUNCTION_COVERAGE = 0.3, 0.8
_DOMAIN = 100  # residues, which are enough however long the proteins
_FAMILY_IDENTITY, _FAMILY_COVERAGE = 0.2, 0.5


class Evidence(NamedTuple):
    """One hit. Positions along the query count from 0, and the end is exclusive."""

    place: int  # among the query's hits
    product: str
    bits: float
    probability: float
    identity: float
    start: int
    end: int
    target_coverage: float


class Call(NamedTuple):
    """A part of a protein, and the hit that it is named after."""

    source: Evidence
    level: Level
    agreement: float  # of the other good hits with the source's name, from 0 to 1

    @property
    def product(self) -> str:
        name = self.source.product
        if self.level == "function":
            return name
        if self.level == "fold":
            return f"protein with the fold of {name}"
        if self.source.target_coverage < _FAMILY_COVERAGE:
            return f"protein sharing a domain with {name}"
        return re.sub(r"(?i)(-like| family| domain-containing)* protein$", "", name) + " family protein"


def is_informative(product: str) -> bool:
    return not (
        _UNKNOWN.search(product.lower()) or all(map(_EMPTY_WORD.fullmatch, re.findall(r"\w+", product.lower())))
    )


def _overlap(first: Evidence, second: Evidence) -> int:
    return max(min(first.end, second.end) - max(first.start, second.start), 0)


def _agreed(voters: Sequence[Evidence]) -> tuple[Evidence, float]:
    """The hit whose words the others share most, each counting by its bits. The better hit wins a tie."""
    words = [set(re.findall(r"\w+", voter.product.lower())) - _FILLERS for voter in voters]
    weights = [max(voter.bits, 1e-3) for voter in voters]
    support = [
        sum(weight * len(own & other) / max(len(own | other), 1) for other, weight in zip(words, weights, strict=True))
        for own in words
    ]
    return voters[support.index(max(support))], max(support) / sum(weights)


def _level(source: Evidence, named_share: float, length: int) -> Level:
    """`named_share` is of the whole protein, so each part of a fusion can have the function of its source."""
    if source.probability < _SURE:
        return "fold"
    if source.identity >= _FUNCTION_IDENTITY and min(source.target_coverage, named_share) >= _FUNCTION_COVERAGE:
        return "function"
    is_covered = max(source.target_coverage, (source.end - source.start) / min(length, 2 * _DOMAIN)) >= _FAMILY_COVERAGE
    return "family" if source.identity >= (_FAMILY_IDENTITY if is_covered else _FUNCTION_IDENTITY) else "fold"


def calls_of(hits: Sequence[Evidence], length: int) -> list[Call]:
    """From the start of the protein to its end. `hits` come best first."""
    left, parts = [hit for hit in hits if is_informative(hit.product)], []
    while left:
        leader, least = left[0], min(left[0].bits, _NEARLY_AS_GOOD * left[0].bits)
        voters = [hit for hit in left if hit.bits >= least and 2 * _overlap(hit, leader) >= leader.end - leader.start]
        parts.append(_agreed(voters[:_MOST_VOTERS]))
        left = [
            hit
            for hit in left
            if all(
                _overlap(hit, taken) <= _MOST_OVERLAP * min(hit.end - hit.start, taken.end - taken.start)
                for taken in (leader, parts[-1][0])
            )
        ]
    named_share = sum(source.end - source.start for source, _ in parts) / length
    calls = (Call(source, _level(source, named_share, length), agreement) for source, agreement in parts)
    return sorted(calls, key=lambda call: call.source.start)


def product_of(calls: Sequence[Call]) -> str:
    """Of the whole protein. A fold is named only where nothing more is known."""
    surer = [call for call in calls if call.level != "fold"] or sorted(calls, key=lambda call: call.source.place)[:1]
    return " / ".join(dict.fromkeys(call.product for call in surer)) or UNNAMED
