"""Plots of certificates. They need matplotlib, which the ``plot`` extra installs.

As in scikit-learn, a Display holds numbers, its ``plot`` draws them, and its ``from_…``
methods do both. After ``plot``, ``ax_`` and ``figure_`` hold the result.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ._certificate.core import Certificate, ClassCertificates
from ._certificate.display import BLUE, GREEN, GREY, ORANGE, SKY, Display, heading, literal
from ._certificate.display import EvidenceDisplay as EvidenceDisplay
from ._certificate.display import MetricsDisplay as MetricsDisplay
from ._certificate.sentences import percent
from .exceptions import VacuousCertificateWarning

__all__ = [
    "CertificateCurveDisplay",
    "CertificateDisplay",
    "CertificateLearningCurveDisplay",
    "EvidenceDisplay",
    "MetricsDisplay",
    "PerClassDisplay",
]


@dataclass(kw_only=True, eq=False, repr=False)
class CertificateDisplay(Display):
    """What a certificate is made of: observed error, sample size, KL and Monte Carlo.

    Each part is what the bound gains when that cause is added to those before it.

    Parameters
    ----------
    parts : mapping of str to float
        The parts, which sum to the bound.
    risk_bound : float
        The bound.
    baseline_error : float, default=None
        The error of always guessing the largest class.
    title : str, default=None
        The plot's title.
    """

    parts: Mapping[str, float]
    risk_bound: float
    baseline_error: float | None = None
    title: str | None = None

    @classmethod
    def from_certificate(cls, certificate: Certificate, *, ax: Any = None) -> Self:
        """Plot a certificate on an error rate."""
        if certificate.target not in ("error", "class_error", "balanced_error"):
            raise ValueError(
                f"This display is for error rates, not {certificate.target!r}. Use the plot method "
                "of its table, or CertificateTable([certificate]).plot()."
            )
        return cls(
            parts=certificate._breakdown(),
            risk_bound=certificate.risk_bound,
            baseline_error=certificate.baseline_error,
            title=heading(f"Certified {certificate.target.replace('_', ' ')}", certificate),
        ).plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the certificate of a fitted classifier, Pipeline or search."""
        from .model_selection import get_certificate

        return cls.from_certificate(get_certificate(estimator), ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the parts as a waterfall, on `ax` or a new figure."""
        ax = self._axes(ax, 3.0)
        widths = list(self.parts.values())
        bars = ax.barh(
            [*map(literal, self.parts), "certificate"],
            [*widths, self.risk_bound],
            left=[0, *np.cumsum(widths)[:-1], 0],
            color=[*[GREY, SKY, ORANGE, GREEN][: len(widths)], BLUE],
        )
        labels = [f"{'+' * (i > 0)}{width:.2%}" for i, width in enumerate(widths)]
        ax.bar_label(bars, [*labels, f"≤ {percent(self.risk_bound)}"], padding=4)
        right = self.risk_bound
        if self.baseline_error is not None:
            label = f"always guessing the largest class: {self.baseline_error:.2%}"
            if self.baseline_error < 3 * right:  # further off, it would squeeze the bars
                right = max(right, self.baseline_error)
                ax.axvline(self.baseline_error, color=GREY, linestyle=":", label=label)
            else:
                ax.plot([], [], " ", label=label)
            ax.legend(loc="upper center", bbox_to_anchor=(0.5, -0.25), frameon=False)
        ax.set(xlim=(0, 1.2 * right), xlabel="error rate", title=literal(self.title or ""))
        ax.invert_yaxis()
        self._as_percent(ax.xaxis)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class PerClassDisplay(Display):
    """Each class's certificate beside its observed error.

    Parameters
    ----------
    labels : sequence
        The classes.
    risk_bounds, empirical_risks, n_samples : sequence
        For each class: the bound, the observed error (NaN if none) and the certification rows.
    balanced_bound : float
        The bound on the balanced error. It is a statement by itself, with a delta of its own.
    title : str, default=None
        The plot's title.
    """

    labels: Sequence[Any]
    risk_bounds: Sequence[float]
    empirical_risks: Sequence[float]
    n_samples: Sequence[int]
    balanced_bound: float
    title: str | None = None

    @classmethod
    def from_certificates(cls, certificates: ClassCertificates, *, ax: Any = None) -> Self:
        """Plot what ``certify_per_class`` returned."""
        balanced, parts = certificates.balanced, certificates.values()
        return cls(
            labels=list(certificates),
            risk_bounds=[part.risk_bound for part in parts],
            empirical_risks=np.array([part.empirical_risk for part in parts], float).tolist(),
            n_samples=[part.n_samples for part in parts],
            balanced_bound=balanced.risk_bound,
            title=heading("The classes' bounds hold together", balanced),
        ).plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the per-class certificates of a fitted classifier, Pipeline or search."""
        from .model_selection import get_certificate

        return cls.from_certificates(get_certificate(estimator, per_class=True), ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw a bar for each class, on `ax` or a new figure."""
        ax = self._axes(ax, min(1.8 + 0.4 * len(self.labels), 40))
        rows = np.arange(len(self.labels))
        bars = ax.barh(rows, self.risk_bounds, color=SKY, label="certificate")
        ax.barh(rows, self.empirical_risks, height=0.35, color=GREY, label="observed error")
        backdrop = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        ax.bar_label(bars, [f"≤ {percent(b)}" for b in self.risk_bounds], padding=4, bbox=backdrop)
        label = f"by itself, balanced error ≤ {percent(self.balanced_bound)}"
        ax.axvline(self.balanced_bound, color=ORANGE, linestyle="--", label=label)
        names = zip(self.labels, self.n_samples, strict=True)
        ax.set_yticks(rows, [f"{literal(name)} (n = {n:,})" for name, n in names])
        right = 1.2 * max(*self.risk_bounds, self.balanced_bound)
        ax.set(xlim=(0, right), xlabel="error rate", title=literal(self.title or ""))
        ax.invert_yaxis()
        self._as_percent(ax.xaxis)
        ax.legend(
            loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=4, ncols=3, frameon=False
        )
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class CertificateCurveDisplay(Display):
    """The certificate and the observed error against one hyper-parameter.

    Parameters
    ----------
    param_name : str
        The hyper-parameter.
    param_range : sequence
        Its values.
    risk_bounds, empirical_risks : sequence of float
        The certificate and the observed error at each value.
    """

    param_name: str
    param_range: Sequence[Any]
    risk_bounds: Sequence[float]
    empirical_risks: Sequence[float]

    @classmethod
    def from_search(cls, search: Any, param_name: str, *, ax: Any = None) -> Self:
        """Plot a fitted `CertificateSearch`: at each value, its tightest candidate."""
        if not hasattr(search, "results_"):
            raise TypeError("search must be a fitted CertificateSearch; or call from_estimator.")
        results = search.results_
        best: dict[str, int] = {}
        for i, params in enumerate(results["params"]):
            if param_name in params:
                key = repr(params[param_name])
                best[key] = min(best.get(key, i), i, key=results["risk_certificate"].__getitem__)
        if not best:
            searched = sorted({name for params in results["params"] for name in params})
            raise ValueError(f"The search varied {searched}, not {param_name!r}.")
        return cls(
            param_name=param_name,
            param_range=[results["params"][i][param_name] for i in best.values()],
            risk_bounds=[results["risk_certificate"][i] for i in best.values()],
            empirical_risks=[results["empirical_risk"][i] for i in best.values()],
        ).plot(ax)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        param_name: str,
        param_range: Sequence[Any],
        groups: Any = None,
        n_jobs: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Fit at each value and plot. The certificates share `delta`, so any may be picked."""
        from .model_selection import CertificateSearch

        search = CertificateSearch(estimator, {param_name: list(param_range)}, n_jobs=n_jobs)
        return cls.from_search(search.fit(X, y, groups), param_name, ax=ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the two curves, on `ax` or a new figure."""
        ax = self._axes(ax)
        numeric = all(isinstance(v, Real) and not isinstance(v, bool) for v in self.param_range)
        x = np.asarray(self.param_range, float) if numeric else np.arange(len(self.param_range))
        order, line = np.argsort(x), "-" if numeric else ""
        for values, colour, label in (
            (self.risk_bounds, BLUE, "certificate"),
            (self.empirical_risks, GREY, "observed error"),
        ):
            ax.plot(x[order], np.asarray(values)[order], f"o{line}", color=colour, label=label)
        if not numeric:
            ax.set_xticks(x, [literal(value) for value in self.param_range])
        elif x.min() > 0 and x.max() >= 20 * x.min():
            ax.set_xscale("log")
        ax.set(xlabel=literal(self.param_name), ylabel="error rate")
        ax.set_ylim(0, 1.15 * max(self.risk_bounds))
        ax.legend(frameon=False)
        self._as_percent(ax.yaxis)
        return self


@dataclass(kw_only=True, eq=False, repr=False)
class CertificateLearningCurveDisplay(Display):
    """The certificate and the test error against the number of rows, for planning.

    Parameters
    ----------
    train_sizes : array-like of shape (n_sizes,)
        The numbers of rows given to ``fit``.
    risk_bounds, test_errors : array-like of shape (n_sizes, n_repeats)
        The results. Lines show their means, and bands their range.
    """

    train_sizes: ArrayLike
    risk_bounds: ArrayLike
    test_errors: ArrayLike

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        *,
        train_sizes: ArrayLike = (0.1, 0.2, 0.5, 1.0),
        test_size: float = 0.2,
        n_repeats: int = 3,
        random_state: Any = None,
        n_jobs: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Fit on random, unstratified subsets and plot.

        `train_sizes` are counts, or shares of the rows left after `test_size` is set aside.
        """
        from sklearn.model_selection import ShuffleSplit, cross_validate

        from ._data.split import Seeds
        from .model_selection import get_certificate

        def scores(fitted: Any, X: Any, y: Any) -> dict[str, float]:
            return {"bound": get_certificate(fitted).risk_bound, "error": 1 - fitted.score(X, y)}

        seed = Seeds.of(random_state).root
        splits = list(ShuffleSplit(n_repeats, test_size=test_size, random_state=seed).split(X))
        available, sizes = len(splits[0][0]), np.atleast_1d(train_sizes)
        sizes = np.unique(np.round(sizes * available if sizes.dtype.kind == "f" else sizes))
        if sizes[0] < 2 or sizes[-1] > available:
            raise ValueError(f"train_sizes must come to 2 to {available} rows; got {sizes}.")
        sizes = sizes.astype(int)
        cv = [(train[:size], test) for size in sizes for train, test in splits]
        with warnings.catch_warnings():  # small subsets are expected to be vacuous
            warnings.simplefilter("ignore", VacuousCertificateWarning)
            results = cross_validate(
                estimator, X, y, cv=cv, scoring=scores, n_jobs=n_jobs, error_score="raise"
            )
        return cls(
            train_sizes=sizes,
            risk_bounds=results["test_bound"].reshape(len(sizes), -1),
            test_errors=results["test_error"].reshape(len(sizes), -1),
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the two curves, on `ax` or a new figure."""
        ax = self._axes(ax)
        sizes = np.asarray(self.train_sizes)
        for values, colour, label in (
            (self.risk_bounds, BLUE, "certificate"),
            (self.test_errors, ORANGE, "test error"),
        ):
            table = np.asarray(values).reshape(len(sizes), -1)
            ax.plot(sizes, table.mean(axis=1), "o-", color=colour, label=label)
            ax.fill_between(sizes, table.min(axis=1), table.max(axis=1), color=colour, alpha=0.15)
        ax.set(xscale="log", xlabel="rows given to fit", ylabel="error rate", ylim=(0, None))
        ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
        ax.minorticks_off()
        ax.legend(frameon=False)
        self._as_percent(ax.yaxis)
        return self
