"""Drawing numbers with matplotlib. Nothing here knows what an estimator is."""
