"""Choosing a threshold on the certification rows, with a guarantee. See ``docs/maths.md``."""
