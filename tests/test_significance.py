"""The kinds of input on which a search went wrong at real size, made from the example's proteins."""

import math
import subprocess

import numpy as np
import pytest
from conftest import EXAMPLES, program
from test_search import TARGETS, UNRELATED, search

from benchmarks.common import read_proteins, write_proteins
from plmdb.scoring.blosum import letter_log_chances
from plmdb.training import decoys

QUERIES = read_proteins(EXAMPLES / "query.fasta")
GLOBIN, GLUTAREDOXIN, S8 = QUERIES.values()
FIRST, SECOND = (TARGETS[name] for name in UNRELATED)


def variants(protein, count, rate=0.08):
    rng = np.random.default_rng(0)
    return {f"strain{i}": decoys.mutated(rng, protein, rate) for i in range(count)}


def blastp(query, target, *options):
    words = ["-query", write_proteins("bq.fasta", query), "-subject", write_proteins("bt.fasta", target), *options]
    rows = subprocess.check_output([program("blastp"), *words, "-outfmt", "6 score evalue bitscore qstart qend"])
    return list(map(float, rows.split(b"\n")[0].split()))


@pytest.mark.parametrize("rate", [0.1, 0.4, 0.6])
def test_what_the_letters_are_sure_of_is_reported_as_blast_reports_it(cli, rate):
    query, target = {"q": SECOND}, variants(SECOND[10:], 1, rate)
    points, evalue, *_ = blastp(query, target, "-comp_based_stats", "0")
    chance = letter_log_chances(np.array([points]), len(SECOND), len(SECOND) - 10).chances
    assert chance == pytest.approx(math.log(evalue), abs=1.5)
    _, evalue, bits, *ends = blastp(query, target)
    ((ours, our_bits, *our_ends),) = np.array(search(cli, query, target, "evalue,bits,qstart,qend"), float)
    assert math.log(ours) == pytest.approx(math.log(evalue), rel=0.15)
    assert our_bits == pytest.approx(bits, rel=0.1)
    assert our_ends == pytest.approx(ends, abs=8)


def test_the_protein_that_holds_a_fragment_beats_a_variant_of_its_length(cli):
    fragment = SECOND[20:80]
    assert [row[0] for row in search(cli, {"q": fragment}, variants(fragment, 1, 0.1) | TARGETS, "target")][:2] == [
        UNRELATED[1],
        "strain0",
    ]


def test_peptides_find_their_place_and_little_else(cli):
    names, rng = list(TARGETS)[11:], np.random.default_rng(0)
    peptides = {name: TARGETS[name][30 : 42 + i % 9] for i, name in enumerate(names)}
    rows = search(cli, peptides, TARGETS, "query,target,tstart,pident")
    assert {row[0] for row in rows if row[1:] == [row[0], "31", "100.000"]} == set(names)
    unrelated = {f"p{i}": decoys.shuffled(rng, SECOND)[:10] for i in range(100)}
    assert len(search(cli, unrelated, unrelated, "target")) - len(unrelated) <= 4


@pytest.mark.parametrize(
    "tag",
    [b"MGSSHHHHHHSSGLVPRGSHMASMTGGQQMGRGSEF", b"MKYLLPTAAAGLLLLAAQPAMA", b"MDYKDHDGDYKDHDIDYKDDDDK", b"PAPQS" * 12],
)
def test_a_shared_tag_is_no_evidence_even_in_a_small_target(cli, tag):
    others = {name: TARGETS[name] for name in list(TARGETS)[12:22]}
    assert not search(cli, {"q": tag + FIRST}, {"t": tag + SECOND} | others, "target")


def test_a_doubled_protein_is_found_as_the_single_one_is(cli):
    (relative,) = variants(SECOND, 1, 0.6).values()
    rows = search(cli, {"q": relative}, {"once": SECOND, "twice": SECOND * 2}, "target,bits", "-e", 1e-8)
    assert {row[0] for row in rows} == {"once", "twice"}
    assert float(rows[0][1]) == pytest.approx(float(rows[1][1]), abs=2)


def test_exact_repeats_are_whole_rows_and_there_are_no_stubs(cli):
    rows = search(cli, {"q": SECOND[:90]}, {"t": SECOND[:90] * 3}, "alnlen,tstart", "--alt-ali", 6)
    assert sorted(rows) == [["90", "1"], ["90", "181"], ["90", "91"]]


def test_an_alignment_ends_with_the_shared_part(cli):
    ((end, identity),) = search(cli, {"q": SECOND[:100] + FIRST[40:]}, {"t": SECOND}, "qend,pident")
    assert (int(end), float(identity)) == (pytest.approx(100, abs=6), pytest.approx(100, abs=5))


def test_separate_regions_are_separate_rows(cli):
    rng = np.random.default_rng(0)
    query, target = (FIRST + decoys.shuffled(rng, GLOBIN * 2) + SECOND for _ in range(2))
    rows = search(cli, {"q": query}, {"t": target}, "qstart,qend", "--alt-ali", 3, "-e", 1e-5)
    expected = [[1, len(FIRST)], [len(query) - len(SECOND), len(query)]]
    np.testing.assert_allclose(sorted(np.array(rows, int).tolist()), expected, atol=15)


def test_greedy_best_hits_label_each_domain_of_a_fusion(cli):
    rows = search(cli, {"q": GLUTAREDOXIN + S8}, variants(GLUTAREDOXIN, 5) | TARGETS, "qstart", "--greedy-best-hits", 1)
    assert sorted(int(row[0]) > len(GLUTAREDOXIN) - 10 for row in rows) == [False, True]


@pytest.mark.parametrize("options", [[], ["--max-seqs", 60]])
def test_near_copies_crowd_out_neither_another_domain_nor_a_remote_homolog(cli, options):
    queries = {"alone": GLUTAREDOXIN, "fusion": GLUTAREDOXIN + S8}
    others = variants(SECOND, 40, 0.9)
    expected = {tuple(row) for row in search(cli, queries, TARGETS | others, "query,target", "--db-size", 100)}
    crowd = variants(GLUTAREDOXIN, 400)
    crowd = {f"near-{name}": sequence for name, sequence in crowd.items()}
    rows = search(cli, queries, crowd | TARGETS | others, "query,target", "--db-size", 100, *options)
    found = {tuple(row) for row in rows}
    close = {tuple(row) for row in search(cli, {"alone": GLUTAREDOXIN}, TARGETS, "query,target", "--min-seq-id", 0.5)}
    assert {pair for pair in expected if ("alone", pair[1]) not in close} <= found
    assert sum(row[1] in crowd for row in rows) == 800 if not options else len(rows) <= 120


def test_one_candidate_is_the_best_hit_and_a_full_list_is_named(cli, databases):
    best = cli("easy-search", "Q", "T", "-", "--max-accept", 1)
    assert "was full" not in cli.err
    assert cli("easy-search", "Q", "T", "-", "--max-seqs", 1) == best
    assert "was full for 3 of the queries" in cli.err


def test_the_size_scales_evalues_and_the_cutoff_but_not_the_probability(cli, databases):
    def table(*options):
        rows = cli("easy-search", "Q", "T", "-", "--format-output", "evalue,prob", *options)
        return np.array(rows, float).T

    evalues, probabilities = table("-e", 1e-3)
    scaled, same = table("-e", 1e3, "--db-size", len(TARGETS) * 10**6)
    np.testing.assert_allclose(scaled, evalues * 1e6, rtol=0.02)
    np.testing.assert_allclose(same, probabilities, atol=0.002)
    assert "Reporting hits up to" not in cli.err
    for size, cutoff in ((100, "0.01"), (570_000, "2"), (10**9, "10")):
        assert table("--db-size", size)[0].max() <= float(cutoff)
        assert f"up to E = {cutoff}," in cli.err
    assert "prob needs" in cli.error(
        "easy-search", "Q", "T", "-", "--scoring", "blosum62", "--format-output", "prob", status=2
    )


def test_confidence_survives_storing_filtering_and_swapping(cli, databases):
    def confidences(*words):
        cli("convertalis", *words, "-", "--format-mode", "pairs")
        return sorted(line[15:] for line in cli.out.splitlines() if line.startswith("Confidence"))

    cli("search", "Q", "T", "aln", "-e", 1)
    cli("swapresults", "Q", "T", "aln", "swapped")
    cli("filterdb", "aln", "sure", "--filter-column", "prob", "--comparison-operator", "ge", "--comparison-value", 0.99)
    every = confidences("Q", "T", "aln")
    assert confidences("T", "Q", "swapped") == every
    assert set() < set(confidences("Q", "T", "sure")) < set(every)
    assert {"*", "5", " "} <= set("".join(every))
