__version__ = "0.2.0"

PACKAGE = __name__.partition(".")[0]
MODEL_FORMAT = 4  # of a fitted estimator's attributes
