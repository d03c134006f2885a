"""Write other programs' formats."""
