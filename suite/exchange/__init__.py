"""Results into and out of other tools' formats."""
