"""One class for each proof, the ledger that shares out delta, and caveats."""
