"""Find Pfam domains with HMMER."""
