"""Files that appear whole, checksums, locks, checkpoints, shards and Dask."""
