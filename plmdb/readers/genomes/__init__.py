"""Read genomes as Biopython's records, with a CDS for each gene. All but `formats` need the extra `genomes`."""
