"""The steps of a search. The name `plmdb.search` belongs to the command."""
