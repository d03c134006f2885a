"""Read other programs' formats."""
