"""Every option of the command line, in the groups that the help shows."""

import argparse
from typing import Any, NamedTuple

from plmdb.options import (
    COLUMNS,
    DEFAULT_MODEL,
    DEFAULTS,
    DISTILLED_RESIDUES,
    DISTILLING_RATE,
    FAMILY_COVERAGE,
    FORMAT_MODES,
    NEAR_COVERAGE,
    NEAR_IDENTITY,
    PRESETS,
    SERVED_PRESETS,
    SERVER_HOST,
    SERVER_PORT,
    STUDENT_START,
    TRAINING_STEPS,
    USUAL_NEIGHBOURS,
    choices,
)


class Argument(NamedTuple):
    names: tuple[str, ...]
    settings: dict[str, Any]


def argument(*names: str, help: str, **settings: Any) -> Argument:
    """Choices and defaults come from the option groups. An option that is not given is not passed on."""
    name = settings.get("dest", names[-1].lstrip("-").replace("-", "_"))
    if name in DEFAULTS:
        if choices(name):
            settings["choices"] = choices(name)
        if DEFAULTS[name] is not None and not help.endswith("]"):
            help += f" [{DEFAULTS[name]}]"
    return Argument(names, {"help": help} | settings)


def _numbers(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _switch(text: str) -> bool:
    if text not in ("0", "1"):
        raise argparse.ArgumentTypeError("must be 0 or 1")
    return text == "1"


MODEL = argument(
    "--model",
    metavar="NAME",
    help="student-6m, student-28m, esm2-8m, esm2-35m, esm2-150m, esm2-650m, esm1b, prott5, a Hugging Face id, "
    f"a folder or a fair-esm .pt file [the target's, or else {DEFAULT_MODEL}]",
)
QUERY_MODEL = argument(
    "--query-model",
    metavar="NAME",
    help="embed the queries with another model of the target's code space, such as student-6m "
    "[the target's; for a student, its teacher]",
)
REPRESENTATION = argument(
    "--representation",
    help="our codes and vectors, or the papers' last-layer means [calibrated if the model has a calibration]",
)
GPU = argument(
    "--gpu",
    type=_switch,
    metavar="0|1",
    help="1 embeds and searches on a GPU, 0 on the CPU [embed on a GPU if there is one]",
)
PRESET = argument(
    "--preset",
    choices=list(PRESETS),
    help="a set of the options below: fast embeds only the queries; light and medium embed the targets with a small "
    "model; sensitive uses the largest, and iterates; plmsearch and knn are the papers' methods",
)
EMBEDDING = [
    PRESET,
    MODEL,
    QUERY_MODEL,
    REPRESENTATION,
    argument("--precision", help="fast is int8 on a CPU and float16 on a GPU; float32 needs torch"),
    argument(
        "--representatives",
        type=_switch,
        metavar="0|1",
        help="1 embeds each family of near copies in the target once, 0 every protein [1 if that saves minutes]",
    ),
    argument("--db-load-mode", type=int, help="1 and 3 read the target into memory first; 0 and 2 map it"),
    GPU,
]
EMBEDDB = [
    argument("--like", metavar="DB", help="embed as the queries of this database must be"),
    argument("--calibration", metavar="FILE", help="use this file from plmdb calibrate"),
    argument(
        "--clusters",
        metavar="CLU",
        help="take the representatives from a clustering: a result of plmdb or MMseqs2, or PREFIX_cluster.tsv",
    ),
    argument(
        "--no-codes",
        action="store_true",
        help="keep only the vectors, a tenth of the size; align then embeds its candidates",
    ),
    argument("--store-residues", action="store_true", help="keep the last layer of every residue, for PLMAlign"),
    argument(
        "--from", dest="source", metavar="PATH", help="import an HDF5 file, or a folder from fair-esm's extract.py"
    ),
    argument("--export", metavar="FILE", help="also write each protein's vector to a .npy or .h5 file"),
]
PFAM = [
    argument("--hmm", metavar="FILE", help="search these models: Pfam-A.hmm, gzipped or not"),
    argument("--clans", metavar="FILE", help="Pfam-A.hmm.dat, or Pfam-A.clans.tsv, which does not list nested domains"),
    argument(
        "--from",
        dest="source",
        metavar="FILE",
        help="import pfam_scan output, a domtblout, InterProScan TSV or PLMSearch's JSON",
    ),
    argument("--tsv", metavar="FILE", help="also write a table: id, family, start, end, clan, name, bits, E-value"),
]
PREFILTER = [
    argument(
        "--candidates",
        help="nearest vectors plus shared clans; vectors alone; only a shared clan or family; every target; "
        "the best matches of the query's predicted profile",
    ),
    argument(
        "--max-seqs",
        type=int,
        metavar="N",
        help=f"candidates for each query; shared clans add up to as many again "
        f"[{USUAL_NEIGHBOURS}, and all that are surely homologs]",
    ),
    argument("-s", dest="sensitivity", type=float, metavar="1..7.5", help="lower is faster: it drops weak candidates"),
    argument(
        "--probes",
        type=int,
        metavar="N",
        help="how widely the target's index is searched; 0 scans exactly [by its size]",
    ),
]
SIMILARITY = [
    argument("--similarity", help="how whole-protein vectors are compared [cosine; the prefilter uses windows too]"),
    argument(
        "--predictor", metavar="FILE", help="an SS-predictor: PLMSearch's checkpoint, or from plmdb trainpredictor"
    ),
]
PREDICT = [*SIMILARITY, argument("--min-similarity", type=float, metavar="X", help="keep the pairs above this")]
ALIGN = [
    argument(
        "--scoring",
        help="profile needs no embedding of the target; tmalign realigns the hits by their structures "
        "[codes with a calibrated embedding, or else blosum62]",
    ),
    argument(
        "--align-model",
        metavar="NAME",
        help=f"embed only the candidates with this model [{DEFAULT_MODEL} if the target has no codes; "
        "for --scoring plmalign, prott5 with esm1b, or else --model]",
    ),
    argument("--mode", help="global aligns from end to end"),
    argument(
        "-e",
        "--evalue",
        dest="evalue",
        type=float,
        metavar="E",
        help="the largest E-value reported [from 0.01 to 10, by the target's size]",
    ),
    argument(
        "--db-size", type=int, metavar="N", help="count E-values as if the target had N proteins of its mean length"
    ),
    argument("-c", dest="coverage", type=float, metavar="0..1", help="the least coverage"),
    argument(
        "--cov-mode", type=int, help="coverage of 0 both, 1 target, 2 query; lengths 3 t/q, 4 q/t, 5 shorter/longer"
    ),
    argument("--min-seq-id", type=float, metavar="0..1", help="the least identity"),
    argument("--min-aln-len", type=int, metavar="N", help="the fewest columns of an alignment"),
    argument("--max-accept", type=int, metavar="N", help="report at most this many targets for each query"),
    argument(
        "--alt-ali", type=int, metavar="N", help="report up to N further alignments of a pair: repeats, swapped domains"
    ),
    argument(
        "--greedy-best-hits", action="store_true", help="keep the best hits that cover different parts of the query"
    ),
]
WORKFLOW = [
    argument("--num-iterations", type=int, metavar="N", help="search again with a profile of the confident hits"),
    argument("--mmseqs-hits", metavar="FILE", help="combine with MMseqs2's BLAST-tab file for the same search"),
    argument("--combine", help="merge by E-value, or list MMseqs2's sure hits and then the neighbours"),
    argument("--combine-evalue", type=float, metavar="E", help="MMseqs2's hits below this are sure"),
]
TABLE = [
    argument(
        "--format-output",
        metavar="NAMES",
        help=f"columns, with commas; the first 12 are the default: {', '.join(COLUMNS)}. "
        "BLAST's names, such as qseqid, sseqid, length, bitscore, stitle and std, work too; "
        "t:NAME and q:NAME are attributes",
    ),
    argument(
        "--format-mode",
        choices=FORMAT_MODES,
        help="2 adds qlen and tlen, 3 is an HTML page, 4 adds a line of column names; commented is BLAST's -outfmt 7, "
        "pairs the alignments as text, a3m a folder of MSAs, fasta the hits' sequences, best one row a query [0]",
    ),
    argument(
        "--dialect", choices=["blast", "mmseqs"], help="mmseqs gives identity as a fraction, and shortened ids [blast]"
    ),
]
_SAMPLE = argument("--sample", type=float, metavar="SHARE", help="use this share of the labelled proteins [1]")
CALIBRATE = [
    MODEL,
    argument("--query-model", metavar="NAME", help="for --statistics [--model; for a student, its teacher]"),
    argument("--layers", type=_numbers, metavar="A,B,C", help="the layers used [at 3/6, 4/6 and 5/6 of the depth]"),
    _SAMPLE,
    argument(
        "--steps",
        type=_positive,
        metavar="N",
        help=f"training steps for the residue codes or the profile head [{TRAINING_STEPS}]",
    ),
    argument(
        "--statistics", action="store_true", help="fit only the statistics of a model that has a shipped calibration"
    ),
    argument("--profile-head", action="store_true", help="fit the head and the statistics of --preset fast instead"),
    argument(
        "--ss-predictor", action="store_true", help="fit only an SS-predictor, on whole chains too, for --predictor"
    ),
    argument("--cache", metavar="DIR", help="keep the hidden states here, for the next fit"),
    GPU,
]
DISTIL = [
    argument("--proteins", required=True, metavar="FASTA", help="unlabelled proteins, best without near copies"),
    argument("--model", metavar="NAME", help=f"the ESM-2 model or student to start from [{STUDENT_START}]"),
    argument("--teacher", metavar="NAME", help=f"a model with a calibration [{DEFAULT_MODEL}]"),
    argument(
        "--layers", type=_numbers, metavar="A,B,C", help="the layers used; later ones are cut [its calibration's]"
    ),
    argument("--residues", type=_positive, metavar="N", help=f"how many it is trained on [{DISTILLED_RESIDUES}]"),
    argument("--rate", type=float, metavar="X", help=f"the highest learning rate [{DISTILLING_RATE}]"),
    _SAMPLE,
    argument("--seed", type=int, metavar="N", help="for the proteins' order and their pieces [0]"),
    argument(
        "--cache", metavar="DIR", help="keep the teacher's output here, for other students [beside OUT, until done]"
    ),
    GPU,
]


def _joining(identity: float, coverage: float, cov_mode: int) -> list[Argument]:
    return [
        argument("--min-seq-id", type=float, metavar="0..1", help=f"a member's least identity [{identity}]"),
        argument("-c", dest="coverage", type=float, metavar="0..1", help=f"the least coverage [{coverage}]"),
        argument("--cov-mode", type=int, help=f"coverage of 0 both, 1 the member, 2 the representative [{cov_mode}]"),
    ]


LINCLUST = _joining(NEAR_IDENTITY, NEAR_COVERAGE, 1)
FAMILIES = [
    *_joining(0, FAMILY_COVERAGE, 0),
    argument("-e", "--evalue", type=float, metavar="E", help="a member's largest E-value [2e-8 for each protein]"),
]
_FOR_FAMILIES = (
    "--preset",
    "--model",
    "--query-model",
    "--representation",
    "--precision",
    "--gpu",
    "--max-seqs",
    "-s",
    "--num-iterations",
)
FAMILY_SEARCH = [option for option in (*EMBEDDING, *PREFILTER, *WORKFLOW) if option.names[0] in _FOR_FAMILIES]
GENES = [
    argument(
        "--translation-table",
        type=int,
        metavar="N",
        help="NCBI's genetic code, for DNA and for genes that name none [the gene caller's choice, or 11]",
    ),
    argument(
        "--gene-caller",
        help="Pyrodigal trained on this genome, with its models for metagenomes, or with pyrodigal-gv's too "
        "[single for one genome with a contig of 500 kb, or else viral]",
    ),
]
MSA = argument(
    "--msa",
    action="store_true",
    help="each input or query file is one alignment; a folder or a Stockholm file always is",
)
ATTRIBUTES = argument(
    "--attributes", metavar="TABLE", help="ids and attributes of a FASTA target, as for addattributes"
)
APPEND = argument("--append", action="store_true", help="add the proteins to those that it has")
DROP_EMBEDDED = argument(
    "--drop-embedded", action="store_true", help="replace a database even if it loses proteins that are embedded"
)
DIALECT = TABLE[-1]
ID_MODE = argument(
    "--id-mode",
    type=int,
    choices=[0, 1],
    help="0 lists keys (MMseqs2's, or rows from 0), 1 ids [0, unless a number is also an id]",
)
FILTERS = [
    argument("--extract-lines", type=_positive, metavar="N", help="keep each query's first N hits"),
    argument("--filter-column", metavar="NAME", help="evalue, bits, prob, raw, similarity, predtm or prefscore"),
    argument("--comparison-operator", choices=["le", "ge", "e"], help="at most, at least, or equal"),
    argument("--comparison-value", type=float, metavar="X", help="what the column is compared with"),
]
DOWNLOAD = [
    argument("--prott5-vectors", action="store_true", help="also import UniProt's ProtT5 vectors for Swiss-Prot"),
    argument("--mirror", metavar="URL", help="fetch the same file names from this folder instead"),
]
SERVER = [
    argument(
        "--host", metavar="ADDRESS", help=f"where it listens; 0.0.0.0 lets in anyone who can reach it [{SERVER_HOST}]"
    ),
    argument("--port", type=int, metavar="N", help=f"0 takes a free one [{SERVER_PORT}]"),
    argument("--allow-host", action="append", metavar="NAME", help="a further name that users know this machine by"),
    argument(
        "--presets",
        type=lambda text: text.split(","),
        metavar="A,B",
        help=f"some of {', '.join(SERVED_PRESETS)} [all that a target is embedded for]",
    ),
    MODEL,
    QUERY_MODEL,
    GPU,
]
THREADS = argument("--threads", type=_positive, metavar="N", help="[the cores that the process may use]")
MEMORY = argument(
    "--split-memory-limit",
    metavar="SIZE",
    help="stay within this much memory, such as 800M or 10G; mapped files do not count",
)
CLUSTER = [
    argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster, whose workers see the same files"),
    argument("--shard", metavar="I/N", help="do part I of N, from 1; the last to end joins the parts"),
]
COMMON = [
    argument(
        "-v", dest="verbosity", type=int, choices=range(4), help="0 silent, 1 errors, 2 warnings, 3 information [3]"
    ),
    argument("--debug", action="store_true", help="show a traceback with an error"),
]

# MMseqs2's flags that cannot change a result here, with the values for which that holds. Switches may come bare.
ON, OFF = ("1", "true"), ("0", "false")
SWITCH, ANY_VALUE = ON + OFF, ()
_HARMLESS = {
    "-a --add-self-matches --remove-tmp-files --force-reuse --compressed --shuffle --write-lookup": SWITCH,
    "--realign --exhaustive-search --db-output": OFF,
    "--alignment-mode": ("0", "1", "2", "3"),
    "--seq-id-mode --id-offset --alignment-output-mode": ("0",),
    "--search-type --dbtype --createdb-mode": ("0", "1"),
    "--local-tmp --split --split-mode --disk-space-limit --check-compatible": ANY_VALUE,
}
MMSEQS_HARMLESS = {flag: values for flags, values in _HARMLESS.items() for flag in flags.split()}

# Those that would change it, and what to do instead.
_NOT_HERE = {
    "-k --k-score --alph-size --spaced-kmer-mode --exact-kmer-matching --min-ungapped-score --diag-score --start-sens "
    "--sens-steps --prefilter-mode": "-s and --max-seqs set the sensitivity",
    "--exhaustive-search": "use --candidates all",
    "--sub-mat --seed-sub-mat --gap-open --gap-extend --score-bias": "choose a whole scoring with --scoring",
    "--mask --mask-prob --mask-lower-case --comp-bias-corr": "simple stretches are always weighted down; leave it out",
    "--alignment-mode --alignment-output-mode --realign --seq-id-mode": "hits always have gaps, a backtrace and "
    "their true identity; leave it out",
    "--max-rejected": "use --max-accept or --max-seqs",
    "--e-profile": "hits below E = 0.01 join the profile of --num-iterations; leave it out",
    "--search-type --dbtype": "plmdb searches proteins, and calls the genes of nucleotides; leave it out",
    "--createdb-mode --id-offset": "for its keys, import its database",
    "--db-output": "use convert2mmseqs",
}
MMSEQS_ADVICE = {flag: advice for flags, advice in _NOT_HERE.items() for flag in flags.split()}
