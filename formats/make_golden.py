"""Write the golden database of the current format version. Once a version is released, its copy never changes."""

import os
import sys
from pathlib import Path

import plmdb
from plmdb.storage.layer import FORMAT_VERSION

PROTEINS = """\
>ubiquitin human, residues 1-76
MQIFVKTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDGRTLSDYNIQKESTLHLVLRLRGG
>nedd8 human, residues 1-76
MLIKVKTLTGKEIEIDIEPTDKVERIKERVEEKEGIPPQQQRLIYSGKQMNDEKTAADYKILGGSVLHLVLALRGG
>fragment of ubiquitin
KTLTGKTITLEVEPSDTIENVKAKIQDKEGIPPDQQRLIFAGKQLEDG
>peptide
MKV
"""
PEPTIDE = """\
ATOM      1  CA  MET A   1       0.000   0.000   0.000  1.00  0.00           C
ATOM      2  CA  LYS A   2       3.800   0.000   0.000  1.00  0.00           C
ATOM      3  CA  VAL A   3       5.000   3.600   0.000  1.00  0.00           C
"""

if __name__ == "__main__":
    folder = Path(__file__).parent / f"golden-{FORMAT_VERSION}"
    if folder.exists():
        sys.exit(f"{folder} exists; remove it only if that version was never released")
    folder.mkdir()
    database, result, fasta, domains = (folder / name for name in ("DB", "result", "proteins.fasta", "domains.tsv"))
    fasta.write_text(PROTEINS)
    domains.write_text(
        "".join(f"{name}\tPF00240\t3\t74\tCL0072\tubiquitin\tnan\tnan\n" for name in ("ubiquitin", "nedd8"))
    )
    plmdb.createdb(fasta, database)
    plmdb.pfamannotate(database, source=domains)
    plmdb.embeddb(database, model="esm2-8m")
    plmdb.embeddb(database, model="esm2-8m", representation="mean")
    plmdb.search(database, database, result)
    columns = "query,target,theader,qaln,taln,evalue,predtm"
    plmdb.convertalis(database, database, result, folder / "result.tsv", format_output=columns, format_mode=4)
    for representation in ("calibrated", "mean"):
        plmdb.createindex(database, representation=representation)
    plmdb.createdb(fasta, bare := folder / "no-codes")
    plmdb.embeddb(bare, like=database, no_codes=True)
    (query := folder / "query.fasta").write_text(PROTEINS[: PROTEINS.index(">nedd8")])
    plmdb.easy_search(query, bare, os.devnull, align_model="esm2-8m")
    plmdb.createdb(fasta, borrowing := folder / "representatives")
    plmdb.linclust(borrowing, folder / "clusters")
    plmdb.embeddb(borrowing, like=database, representatives=True)
    plmdb.createindex(borrowing)
    (aligned := folder / "family.a3m").write_text(PROTEINS[: PROTEINS.index(">fragment")])
    (table := folder / "attributes.csv").write_text("id,kind\nfamily,modifier\n")
    plmdb.createdb(aligned, families := folder / "families", msa=True)
    plmdb.addattributes(families, table)
    plmdb.embeddb(families, like=database)
    plmdb.createdb(query, folder / "profiled")
    (folder / "peptide.pdb").write_text(PEPTIDE)
    plmdb.createdb(fasta, folder / "structures")
    plmdb.addcoordinates(folder / "structures", folder / "peptide.pdb")
    plmdb.easy_search(folder / "profiled", database, os.devnull, preset="fast", model="esm2-8m")
