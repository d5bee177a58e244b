"""Choosing a threshold on the bound rows, with a guarantee. See ``docs/maths.md``."""
