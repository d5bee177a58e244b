"""The certificate against a hyper-parameter, and against the number of rows."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from .._certificate.display import BLUE, GREY, ORANGE, Display, literal
from ..exceptions import VacuousCertificateWarning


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
        from ..model_selection import CertificateSearch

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

        from .._data.split import Seeds
        from ..model_selection import get_certificate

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
