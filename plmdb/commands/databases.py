import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from plmdb.commands.createdb import createdb
from plmdb.commands.embeddb import embeddb
from plmdb.errors import PlmdbError, UsageError, require
from plmdb.options import StrPath
from plmdb.progress import duration
from plmdb.readers.pfam import read_families
from plmdb.storage.atomic import replacing
from plmdb.storage.download import download
from plmdb.storage.locks import locked

log = logging.getLogger(__name__)

_UNIPROT = "https://ftp.uniprot.org/pub/databases/uniprot"
_PFAM = "https://ftp.ebi.ac.uk/pub/databases/Pfam/current_release"
_VECTORS = f"{_UNIPROT}/current_release/knowledgebase/embeddings/uniprot_sprot/per-protein.h5"
_RESIDUES_PER_CORE_SECOND = 1600  # a cautious guess for any CPU; embeddb measures its own


class Source(NamedTuple):
    """Sizes are rough, and grow with each release."""

    addresses: list[str]
    gigabytes: float  # the download and the sequence database together
    distinct_residues: float


SOURCES = {
    "swissprot": Source(
        ["https://ftp.expasy.org/databases/uniprot/current_release/knowledgebase/complete/uniprot_sprot.fasta.gz"],
        0.4,
        1.9e8,
    ),
    "pdb": Source(["https://files.wwpdb.org/pub/pdb/derived_data/pdb_seqres.txt.gz"], 0.4, 5e7),
    "uniref50": Source([f"{_UNIPROT}/uniref/uniref50/uniref50.fasta.gz"], 40, 1.9e10),
    "pfam": Source([f"{_PFAM}/Pfam-A.hmm.gz", f"{_PFAM}/Pfam-A.hmm.dat.gz"], 0.4, 0),
}


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


@contextmanager
def _downloaded(addresses: list[str], folder: Path, mirror: str | None) -> Iterator[list[Path]]:
    """The folder stays only while a download is unfinished."""
    if mirror:
        addresses = [f"{mirror.rstrip('/')}/{address.rpartition('/')[2]}" for address in addresses]
    folder.mkdir(exist_ok=True)
    with locked(folder, "download"):
        files = []
        try:
            files = [download(address, folder) for address in addresses]
            yield files
        finally:
            if files or not _bytes_in(folder):
                shutil.rmtree(folder, ignore_errors=True)


def databases(
    name: str,
    database: StrPath,
    tmp: StrPath | None = None,
    *,
    prott5_vectors: bool = False,
    mirror: str | None = None,
    drop_embedded: bool = False,
) -> None:
    """Download a public database and build it. It is not embedded: that is the large cost, and yours to start."""
    source = SOURCES.get(name.lower().removeprefix("uniprotkb/").replace("-", ""))
    if not source or (prott5_vectors and source is not SOURCES["swissprot"]):
        raise UsageError("NAME is Swiss-Prot, PDB, UniRef50 or Pfam, and only Swiss-Prot has --prott5-vectors")
    if prott5_vectors:
        require("h5py", "hdf5")
        require("transformers", "torch")  # for the few proteins that UniProt leaves out, and for queries
    work, gigabytes = Path(tmp or Path(database).absolute().parent), source.gigabytes + 4 * prott5_vectors
    log.info("%s: needs about %g GB of disk, and %s at 10 MB a second", name, gigabytes, duration(100 * gigabytes))
    if source.distinct_residues and not prott5_vectors:
        time, disk = duration(source.distinct_residues / _RESIDUES_PER_CORE_SECOND), source.distinct_residues * 72e-9
        log.info("plmdb embeddb will then need up to %.0f GB, and about %s divided by the number of cores", disk, time)
        log.info("Near copies cut both, in Swiss-Prot to a sixth. A search with --preset fast needs no embedding")
    work.mkdir(parents=True, exist_ok=True)
    folder = work / f".plmdb-download-{Path(database).absolute().name}"
    if shutil.disk_usage(work).free + _bytes_in(folder) < gigabytes * 1e9:
        raise PlmdbError(f"{work}: has less than {gigabytes:g} GB free; make room")
    with _downloaded([*source.addresses, _VECTORS] if prott5_vectors else source.addresses, folder, mirror) as files:
        if source is SOURCES["pfam"]:
            read_families(files[1])
            Path(database).mkdir(parents=True, exist_ok=True)
            for file in files:
                with replacing(Path(database, file.name)) as scratch:
                    shutil.move(file, scratch)
        else:
            createdb(files[0], database, drop_embedded=drop_embedded)
            if prott5_vectors:
                embeddb(database, model="prott5", source=files[1])
