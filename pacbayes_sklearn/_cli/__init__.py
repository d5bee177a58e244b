"""``python -m pacbayes_sklearn``, for auditors and for other systems. No torch here."""
