import json
import math
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
from scipy import stats
from support import SHARED, needs_shared

from pacbayes_sklearn import bounds
from pacbayes_sklearn.bounds import _numerics

mp.mp.dps = 60
RELAXATIONS = [
    bounds.pac_bayes_classic_bound,
    bounds.pac_bayes_quad_bound,
    bounds.pac_bayes_lambda_bound,
]
EDGES = [
    (k, n, delta)
    for n in (1, 2, 59, 10_000, 10**6, 10**9)
    for k in sorted({0, 1, min(5, n), min(300, n), n - 1, n})
    for delta in (0.9, 0.05, 1e-12)
]


def exact_kl(q, p):
    q, p = mp.mpf(q), mp.mpf(p)
    return sum(a * mp.log(a / b) if b else mp.inf for a, b in ((q, p), (1 - q, 1 - p)) if a)


def exact_tail(k, n, p):
    def terms(counts):
        return mp.fsum(
            mp.binomial(n, i) * mp.mpf(p) ** i * (1 - mp.mpf(p)) ** (n - i) for i in counts
        )

    return terms(range(k + 1)) if k <= 1000 else 1 - terms(range(k + 1, n + 1))


@needs_shared
def test_reference_values():
    cases = json.loads((SHARED / "reference" / "bounds.json").read_text())
    assert len(cases) > 50
    for case in cases:
        value = getattr(bounds, case["function"])(*case["args"], **case["kwargs"])
        assert type(value) is float
        assert value == pytest.approx(case["value"], rel=1e-9, abs=0), case
        if case["function"] == "kl_inverse_lower":
            assert value <= case["value"], case
        elif case["function"] != "binary_kl":
            assert value >= case["value"], case


@pytest.mark.parametrize(("k", "n", "delta"), EDGES)
def test_holdout_bounds_are_safe_and_tight_at_the_edges(k, n, delta):
    binomial = bounds.binomial_bound(k, n_samples=n, delta=delta)
    chernoff = bounds.chernoff_bound(k, n_samples=n, delta=delta)
    if k == n:
        assert binomial == chernoff == 1
        return
    assert exact_tail(k, n, binomial) <= delta <= exact_tail(k, n, binomial * (1 - 1e-9))
    q, c = mp.mpf(k) / n, -mp.log(delta) / n
    assert exact_kl(q, chernoff) >= c
    assert exact_kl(q, max(q, chernoff * (1 - 1e-9))) <= c


@pytest.mark.parametrize("q", [1e-300, 1e-9, 0.02, 0.5, 1 - 1e-9])
@pytest.mark.parametrize("c", [1e-20, 1e-9, 1e-5, 0.3, 5])
def test_kl_inverses_bracket_the_true_roots(q, c):
    upper, lower = bounds.kl_inverse_upper(q, c), bounds.kl_inverse_lower(q, c)
    assert lower <= q <= upper
    assert exact_kl(q, upper) >= c >= exact_kl(q, max(q, upper * (1 - 1e-9)))
    assert exact_kl(q, lower) >= c
    assert lower < 1e-300 or exact_kl(q, min(q, lower * (1 + 1e-9))) <= c


@pytest.mark.parametrize(("k", "n", "log_delta"), [(0, 5000, -900), (600, 6000, -2000)])
def test_binomial_tail_below_the_smallest_float(k, n, log_delta):
    bound = float(_numerics.binomial_tail_inverse(*np.array([k, n, log_delta], dtype=float)))
    assert mp.log(exact_tail(k, n, bound)) <= log_delta
    assert mp.log(exact_tail(k, n, bound * (1 - 1e-6))) >= log_delta


@pytest.mark.parametrize("n", [1, 2, 3, 7, 8, 100, 3000, 10**6 + 1])
def test_exact_constant_is_its_defining_sum(n):
    k = np.arange(n + 1)
    xi = stats.binom.pmf(k, n, k / n).sum()
    assert xi <= 2 * math.sqrt(n)  # so the published constant is valid below n = 8 too
    bound = bounds.pac_bayes_kl_bound(0, kl=0, n_samples=n, delta=0.05, exact_constant=True)
    assert bound == pytest.approx(-math.expm1(-math.log(xi / 0.05) / n), rel=1e-9)


@pytest.fixture
def cases():
    rng = np.random.default_rng(0)
    n = np.ceil(10 ** rng.uniform(0, 8, 500))
    k = np.floor(rng.random(500) ** 4 * n)
    return k, n, 10 ** rng.uniform(-3, 3, 500), 10 ** rng.uniform(-12, -0.5, 500)


@pytest.mark.parametrize("bound", [bounds.binomial_bound, bounds.chernoff_bound])
def test_holdout_bounds_are_monotone(cases, bound):
    k, n, _, delta = cases
    base = bound(k, n_samples=n, delta=delta)
    assert (bound(k + 1, n_samples=n, delta=delta) >= base).all()
    assert (bound(k, n_samples=n + 1, delta=delta) <= base).all()
    assert (bound(k, n_samples=n, delta=delta / 2) >= base).all()
    assert (bounds.binomial_bound(k, n_samples=n, delta=delta) <= base).all()


@pytest.mark.parametrize(
    "bound", [bounds.pac_bayes_kl_bound, bounds.pac_bayes_catoni_bound, *RELAXATIONS]
)
def test_pac_bayes_bounds_are_monotone(cases, bound):
    k, n, kl, delta = cases
    args = {"kl": kl, "n_samples": n, "delta": delta}
    if bound is bounds.pac_bayes_catoni_bound:
        args["beta"] = 0.3
    base = bound(k / n, **args)
    assert ((k / n <= base) & (base <= 1)).all()
    assert (bound((k + 1) / n, **args) >= base).all()
    assert (bound(k / n, **{**args, "kl": kl + 1}) >= base).all()
    assert (bound(k / n, **{**args, "delta": delta / 2}) >= base).all()
    assert (bound(k / n, **{**args, "n_samples": 2 * n}) <= base).all()


def test_monte_carlo_bound_is_monotone(cases):
    k, n, _, delta = cases
    base = bounds.monte_carlo_bound(k / n, n_trials=n, delta=delta)
    assert (bounds.monte_carlo_bound((k + 1) / n, n_trials=n, delta=delta) >= base).all()
    assert (bounds.monte_carlo_bound(k / n, n_trials=2 * n, delta=delta) <= base).all()
    assert (bounds.monte_carlo_bound(k / n, n_trials=n, delta=delta / 2) >= base).all()


@pytest.mark.parametrize("relaxation", RELAXATIONS)
def test_kl_bound_is_below_its_relaxations(cases, relaxation):
    k, n, kl, delta = cases
    args = {"kl": kl, "n_samples": n, "delta": delta}
    assert (bounds.pac_bayes_kl_bound(k / n, **args) <= relaxation(k / n, **args)).all()


def test_broadcasting_matches_scalars():
    table = bounds.binomial_bound([[0], [3]], n_samples=[10, 20, 30], delta=0.05)
    assert table.shape == (2, 3)
    assert table[1, 2] == bounds.binomial_bound(3, n_samples=30, delta=0.05)
    assert table[1, 2] == pytest.approx(stats.beta.isf(0.05, 4, 27))


GOOD = {"kl": 1, "n_samples": 10, "delta": 0.05}


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("q", lambda: bounds.binary_kl(1.1, 0.5)),
        ("p", lambda: bounds.binary_kl(0.5, [0.1, np.nan])),
        ("c", lambda: bounds.kl_inverse_upper(0.5, -1)),
        ("c", lambda: bounds.kl_inverse_lower(0.5, "1")),
        ("n_errors", lambda: bounds.binomial_bound(11, n_samples=10, delta=0.05)),
        ("n_errors", lambda: bounds.binomial_bound(0.1, n_samples=10, delta=0.05)),
        ("n_samples", lambda: bounds.chernoff_bound(0, n_samples=0, delta=0.05)),
        ("n_samples", lambda: bounds.chernoff_bound(0, n_samples=np.inf, delta=0.05)),
        ("delta", lambda: bounds.binomial_bound(0, n_samples=9, delta=0)),
        ("delta", lambda: bounds.monte_carlo_bound(0, n_trials=9, delta=1)),
        ("kl", lambda: bounds.pac_bayes_quad_bound(0, **{**GOOD, "kl": -1e-9})),
        ("empirical_risk", lambda: bounds.pac_bayes_kl_bound(None, **GOOD)),
        ("lam", lambda: bounds.pac_bayes_lambda_bound(0, **GOOD, lam=2)),
        ("beta", lambda: bounds.pac_bayes_catoni_bound(0, **GOOD, beta=0)),
        ("risk_bound", lambda: bounds.required_sample_size(0.05, empirical_risk=0.05)),
    ],
)
def test_bad_arguments_are_named(name, call):
    with pytest.raises(ValueError, match=name):
        call()


@pytest.mark.parametrize(("target", "percent"), [(0.05, 0), (0.05, 2), (0.2, 10), (0.1, 7)])
def test_required_sample_size_matches_a_scan(target, percent):
    n = np.arange(2, 2000)
    k = -(-n * percent // 100)
    expected = n[stats.beta.isf(0.05, k + 1, n - k) <= target][0]
    assert bounds.required_sample_size(target, empirical_risk=percent / 100) == expected


def test_rule_of_59():
    assert bounds.required_sample_size(0.05, delta=0.05) == 59
    assert bounds.required_sample_size([0.05, 0.01]).tolist() == [59, 299]


@pytest.mark.slow
def test_importing_the_package_leaves_the_slow_parts_of_scipy_unloaded():
    code = "import sys, pacbayes_sklearn.bounds; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pacbayes_sklearn.bounds" in loaded
    assert not {"scipy.stats", "scipy.optimize", "scipy.linalg"} & set(loaded)
