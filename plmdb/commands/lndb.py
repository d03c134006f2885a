from pathlib import Path

from plmdb.db.sequences import Sequences
from plmdb.errors import PlmdbError
from plmdb.options import StrPath
from plmdb.storage.layer import manifest_path, own_layers
from plmdb.writers.files import refuse_overwrite


def lndb(database: StrPath, output: StrPath) -> None:
    """Make a database that links to another's layers, and can gain its own. A rerun links those that are new."""
    refuse_overwrite(output, database)
    sequences, link = Sequences.open(database), manifest_path(output, "sequences")
    if manifest_path(output, "result").exists() or (
        link.exists() and Sequences.open(output).layer.fingerprint != sequences.layer.fingerprint
    ):
        raise PlmdbError(f"{output}: is another database or a result; choose another name")
    Path(output).mkdir(parents=True, exist_ok=True)
    for name in reversed(own_layers(database)):  # the sequences last, as they mark it complete
        if not (name.startswith("part-") or (link := manifest_path(output, name)).exists()):
            link.unlink(missing_ok=True)  # a link to a layer that is gone
            link.symlink_to(manifest_path(database, name).absolute())
