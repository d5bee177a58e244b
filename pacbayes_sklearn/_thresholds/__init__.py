"""Choosing a threshold on the bound rows, with a guarantee. The proofs are in ``docs/maths.md``."""
