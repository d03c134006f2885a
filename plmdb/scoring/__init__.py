"""Alignments, neighbours and seeds of proteins that are given as arrays."""
