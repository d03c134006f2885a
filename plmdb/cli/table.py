"""The commands. The parser, the help and the man pages are made from this table."""

from typing import NamedTuple

from plmdb.cli import arguments
from plmdb.cli.arguments import Argument, argument


class Command(NamedTuple):
    name: str
    summary: str
    example: str
    positionals: list[Argument]
    groups: dict[str, list[Argument]]
    resources: tuple[Argument, ...] = (arguments.THREADS, arguments.MEMORY)


def _path(name: str, metavar: str, help: str, **settings: str) -> Argument:
    return argument(name, metavar=metavar, help=help, **settings)


_DATABASE = _path("database", "DB", "a database from createdb")
_SIDES = [_path("query", "Q", "the query database"), _path("target", "T", "the target database")]
_RESULT = _path("result", "RESULT", "the result of any step on Q and T")
_OUTPUT = _path("output", "OUT", "the result to write")
_TABLE = _path("output", "OUT", "the table to write; - is standard output")
_SEARCH = {
    "embedding": arguments.EMBEDDING,
    "prefilter": arguments.PREFILTER,
    "predict": arguments.PREDICT,
    "align": arguments.ALIGN,
    "workflow": arguments.WORKFLOW,
}

_EASY = [
    _path("query", "QUERY", "FASTA files, structures, or one database; - is standard input", nargs="+"),
    _path("target", "TARGET", "a FASTA file, a genome, a folder of structures or alignments, or a database"),
    _TABLE,
    _path("tmp", "TMP", "keep embeddings here, so that no protein is embedded twice", nargs="?"),
]
_UNUSED_TMP = _path("tmp", "TMP", "accepted as in MMseqs2, and not needed", nargs="?")
_CLUSTERS = _path("output", "CLU", "the result to write: each representative's members")
_EASY_CLUSTERING = [
    _path("inputs", "FASTA", "FASTA files, or one database; - is standard input", nargs="+"),
    _path("prefix", "PREFIX", "write PREFIX_cluster.tsv, PREFIX_rep_seq.fasta and PREFIX_all_seqs.fasta"),
    _EASY[-1],
]
_TRAINING_DATA = _path("data", "DATA", "the folder of training data; see docs/calibration.md")
_NEW_DATABASE = _path("output", "OUT", "the database to write")
_ANY_DATABASE = _path("database", "DB", "a database or a result")


def _tool(name: str, summary: str, example: str, paths: list[Argument], *options: Argument) -> Command:
    return Command(name, summary, example, paths, {"arguments": list(options)} if options else {}, ())


COMMANDS = [
    Command(
        "easy-search",
        "Search proteins against proteins: FASTA files or databases in, BLAST table out",
        "query.fasta target.fasta hits.m8 tmp",
        _EASY,
        _SEARCH | {"input": [*arguments.GENES, arguments.MSA], "table": [*arguments.TABLE, arguments.ATTRIBUTES]},
    ),
    Command(
        "easy-annotate",
        "Name a genome's genes: DNA, GenBank or GFF3 in; a table, GFF3, GenBank, proteins and a page out",
        "phage.fna targetDB annotated tmp",
        [
            _path("genome", "GENOME", "nucleotide FASTA, GenBank, EMBL, GFF3 with its FASTA, or proteins", nargs="+"),
            _EASY[1],
            _path("output", "FOLDER", "write NAME.plmdb.tsv, .gff, .gbk, .faa and .html here; -e is 0.01 by default"),
            _EASY[-1],
        ],
        {"genomes": [*arguments.GENES, arguments.ATTRIBUTES]} | _SEARCH,
    ),
    Command(
        "serve",
        "Keep databases loaded, behind a search page and a JSON interface",
        "sprotDB pdbDB --port 8000",
        [_path("targets", "TARGET", "databases; each is known by its folder's name", nargs="+")],
        {"server": arguments.SERVER},
        (arguments.THREADS,),
    ),
    Command(
        "createdb",
        "Make a sequence database from FASTA files, genomes, structures or an MMseqs2 database",
        "uniprot_sprot.fasta.gz targetDB",
        [
            _path(
                "inputs",
                "FASTA",
                "plain, gz, bz2, xz or zst; - is standard input; GenBank, EMBL, GFF3; PDB, mmCIF or a folder of them; "
                "or an MMseqs2 database",
                nargs="+",
            ),
            _path("database", "DB", "the database to write"),
        ],
        {
            "input": [*arguments.GENES, arguments.MSA],
            "an existing database": [arguments.APPEND, arguments.DROP_EMBEDDED],
        },
        (arguments.MEMORY,),
    ),
    Command(
        "embeddb",
        "Embed a database's proteins with a language model, or import their embeddings",
        "targetDB --preset light",
        [_DATABASE],
        {"embedding": arguments.EMBEDDING, "import and export": arguments.EMBEDDB, "cluster": arguments.CLUSTER},
    ),
    Command(
        "createindex",
        "Index a large database's embedding, for a faster prefilter",
        "targetDB",
        [_DATABASE, _UNUSED_TMP],
        {"embedding": [arguments.PRESET, arguments.MODEL, arguments.REPRESENTATION]},
    ),
    Command(
        "pfamannotate",
        "Find a database's Pfam domains, or import them",
        "targetDB --hmm Pfam-A.hmm.gz --clans Pfam-A.hmm.dat.gz",
        [_DATABASE],
        {"domains": arguments.PFAM, "cluster": arguments.CLUSTER},
    ),
    Command(
        "search",
        "Prefilter, predict and align",
        "queryDB targetDB aln",
        [*_SIDES, _OUTPUT, _UNUSED_TMP],
        _SEARCH | {"cluster": arguments.CLUSTER},
    ),
    Command(
        "prefilter",
        "Find candidates: nearest vectors and shared Pfam clans",
        "queryDB targetDB pref --max-seqs 1000",
        [*_SIDES, _OUTPUT],
        {"embedding": arguments.EMBEDDING, "prefilter": arguments.PREFILTER + arguments.SIMILARITY},
    ),
    Command(
        "predict",
        "Predict the TM-score of each pair",
        "queryDB targetDB pref pred",
        [*_SIDES, _path("result", "RESULT", "the result of any step; without it, all pairs", nargs="?"), _OUTPUT],
        {"embedding": arguments.EMBEDDING, "predict": arguments.PREDICT},
    ),
    Command(
        "align",
        "Align each pair and give it an E-value",
        "queryDB targetDB pred aln -e 0.001",
        [*_SIDES, _RESULT, _OUTPUT],
        {"embedding": arguments.EMBEDDING, "align": arguments.ALIGN},
    ),
    Command(
        "convertalis",
        "Write a result as a BLAST table or another report",
        "queryDB targetDB aln hits.m8 --format-output query,target,evalue,predtm",
        [*_SIDES, _RESULT, _TABLE],
        {"table": arguments.TABLE},
    ),
    Command(
        "trainpredictor",
        "Train an SS-predictor for a database's model from TM-scores",
        "structuresDB tmscores.tsv predictor.safetensors",
        [
            _path("database", "DB", "an embedded database"),
            _path("scores", "TMSCORES", "a tab-separated table with the columns id1, id2 and tm"),
            _path("output", "OUT", "the file to write, for --predictor"),
        ],
        {"embedding": [arguments.MODEL, arguments.REPRESENTATION]},
        (arguments.THREADS,),
    ),
    Command(
        "calibrate",
        "Fit a model's codes, vectors, E-values and SS-predictor",
        "data mine.safetensors --model my-esm2-folder",
        [_TRAINING_DATA, _path("output", "OUT", "the file to write, for embeddb --calibration")],
        {"training": arguments.CALIBRATE},
        (arguments.THREADS,),
    ),
    Command(
        "distil",
        "Train a small model to write into the code space of a large one",
        "data my-student --proteins representatives.fasta",
        [_TRAINING_DATA, _path("output", "OUT", "the folder to write, for --model")],
        {"training": arguments.DISTIL},
        (arguments.THREADS,),
    ),
    Command(
        "easy-rbh",
        "Find reciprocal best hits",
        "a.fasta b.fasta pairs.m8 tmp",
        _EASY,
        _SEARCH | {"input": [*arguments.GENES, arguments.MSA], "table": [*arguments.TABLE, arguments.ATTRIBUTES]},
    ),
    Command(
        "easy-linclust",
        "Cluster close sequences by their letters, in linear time: FASTA files in, tables out",
        "proteins.fasta near --min-seq-id 0.5",
        _EASY_CLUSTERING,
        {"clustering": arguments.LINCLUST, "genomes": arguments.GENES, "table": [arguments.DIALECT]},
    ),
    Command(
        "easy-cluster",
        "Group proteins into remote families: FASTA files in, tables out",
        "proteins.fasta families tmp",
        _EASY_CLUSTERING,
        {
            "clustering": arguments.FAMILIES,
            "search": arguments.FAMILY_SEARCH,
            "genomes": arguments.GENES,
            "table": [arguments.DIALECT],
        },
    ),
    Command(
        "linclust",
        "Cluster a database's close sequences by their letters, in linear time",
        "targetDB clu",
        [_DATABASE, _CLUSTERS, _UNUSED_TMP],
        {"clustering": arguments.LINCLUST},
    ),
    Command(
        "cluster",
        "Group a database's proteins into remote families",
        "targetDB clu tmp",
        [_DATABASE, _CLUSTERS, _EASY[-1]],
        {"clustering": arguments.FAMILIES, "search": arguments.FAMILY_SEARCH},
    ),
    _tool(
        "databases",
        "Download and build Swiss-Prot, PDB, UniRef50 or Pfam",
        "Swiss-Prot sprotDB",
        [
            _path("name", "NAME", "Swiss-Prot, PDB, UniRef50 or Pfam"),
            _path("database", "DB", "the database to write; for Pfam, a folder of its files"),
            _path("tmp", "TMP", "download here [beside DB]", nargs="?"),
        ],
        *arguments.DOWNLOAD,
        arguments.DROP_EMBEDDED,
    ),
    _tool(
        "addattributes",
        "Attach a table of functions, categories or taxa to a database",
        "targetDB annotations.csv",
        [_DATABASE, _path("table", "TABLE", "a line of column names, and then an id and its attributes on each")],
    ),
    _tool(
        "addcoordinates",
        "Attach structures to a database's proteins, by their ids",
        "targetDB alphafold_models",
        [_DATABASE, _path("structures", "STRUCTURES", "PDB or mmCIF files, or folders of them", nargs="+")],
    ),
    _tool(
        "convert2mmseqs",
        "Write a database or a result in MMseqs2's format",
        "queryDB targetDB aln mmseqs_aln",
        [
            _path("inputs", "IN", "a database, or Q T RESULT", nargs="+"),
            _path("output", "OUT", "the MMseqs2 database to write"),
        ],
    ),
    _tool(
        "createsubdb",
        "Copy some proteins, with their embeddings and domains",
        "ids.txt targetDB subsetDB --id-mode 1",
        [_path("listed", "LIST", "a file with one protein a line, or a database"), _DATABASE, _NEW_DATABASE],
        arguments.ID_MODE,
        arguments.DROP_EMBEDDED,
    ),
    Command(
        "concatdbs",
        "Join two databases, with their embeddings and domains",
        "firstDB secondDB bothDB",
        [_path("first", "A", "a database"), _path("second", "B", "another"), _NEW_DATABASE],
        {"an existing database": [arguments.DROP_EMBEDDED]},
        (arguments.THREADS,),
    ),
    _tool(
        "mergedbs",
        "Join results on the same two databases",
        "queryDB both pref mine",
        [_SIDES[0], _OUTPUT, _path("results", "RESULT", "the results to join", nargs="+")],
    ),
    _tool(
        "filterdb",
        "Keep some of a result's hits",
        "aln top --extract-lines 1",
        [_path("result", "RESULT", "a result"), _OUTPUT],
        *arguments.FILTERS,
    ),
    _tool(
        "swapresults",
        "Exchange a result's queries and targets",
        "queryDB targetDB aln swapped",
        [*_SIDES, _RESULT, _OUTPUT],
        arguments.MEMORY,
    ),
    _tool(
        "createtsv",
        "Write a result's ids and fields as MMseqs2's createtsv does",
        "queryDB targetDB aln aln.tsv",
        [*_SIDES, _RESULT, _TABLE],
        arguments.DIALECT,
    ),
    _tool(
        "convert2fasta",
        "Write a database as FASTA",
        "targetDB target.fasta",
        [_DATABASE, _path("output", "OUT", "the file to write; - is standard output")],
    ),
    _tool(
        "view",
        "Print some proteins",
        "targetDB --id-list P69905,P68871 --id-mode 1",
        [_DATABASE],
        argument("--id-list", required=True, metavar="A,B", help="the proteins"),
        arguments.ID_MODE,
    ),
    _tool("dbinfo", "Show a database's layers, sizes and provenance", "targetDB", [_ANY_DATABASE]),
    _tool("checkdb", "Verify a database's checksums", "targetDB", [_ANY_DATABASE]),
    _tool("touchdb", "Read a database into memory, for all processes to share", "targetDB", [_ANY_DATABASE]),
    _tool(
        "lndb",
        "Link to a database that you cannot write to, to add layers of your own",
        "/data/sprotDB mineDB",
        [_DATABASE, _NEW_DATABASE],
    ),
    _tool("rmdb", "Delete a database or a result", "pref", [_ANY_DATABASE]),
    _tool("version", "Print the version", "", []),
]
