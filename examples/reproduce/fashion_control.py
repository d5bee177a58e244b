"""Is Fashion-MNIST's test set harder than its training set?

A plain scikit-learn network trains on half of the training images. If both sets came from one
source, it would err about as often on the other half as on the test images.

    python -m examples.reproduce.fashion_control
"""

import warnings

from scipy.stats import fisher_exact
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from examples.real_data import load_images, load_table
from examples.runs import begin, options


def main() -> None:
    if begin(options(__doc__)).quick:
        X, y = load_table("digits")
        X, y, X_test, y_test = X[:1200] / 16, y[:1200], X[1200:] / 16, y[1200:]
    else:
        X, y, X_test, y_test = load_images("fashion_mnist")
    X, X_test, half = X.reshape(len(y), -1), X_test.reshape(len(y_test), -1), len(y) // 2
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = MLPClassifier(max_iter=10, random_state=0).fit(X[:half], y[:half])

    counts = []
    parts = {"other training": (X[half:], y[half:]), "test": (X_test, y_test)}
    for name, (images, labels) in parts.items():
        wrong = model.predict(images) != labels
        counts.append([wrong.sum(), (~wrong).sum()])
        print(f"Error on the {len(labels):,} {name} images: {wrong.mean():.1%}")
    print(
        f"Chance of such a gap from one source (Fisher's test): {fisher_exact(counts).pvalue:.3f}"
    )


if __name__ == "__main__":
    main()
