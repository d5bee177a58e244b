"""A population whose true metrics are known, and a sample of it by each design.

Rows of small groups, heavy rows and rows of the small strata are the hard ones, and the judge
tends to agree with the model. So a bound that mistakes its design lands far from the truth.
"""

from functools import cache

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import metrics as sk

from pacbayes_sklearn.metrics._refusals import GROUPS, JUDGE, STRATA, WEIGHTS

N_ROWS, MAX_WEIGHT, Y_RANGE, TOLERANCE = 6000, 4.0, (0.0, 8.0), 1.0
REGIONS = ("north", "south")
PURE_GROUPS = "groups that each hold one class"


@cache
def population():
    rng = np.random.default_rng(0)
    sizes = rng.choice([1, 2, 4], 8000, p=[0.4, 0.2, 0.4])
    group = np.repeat(np.arange(len(sizes)), sizes)
    n, is_sick = len(group), (rng.random(len(sizes)) < 0.35)[group]
    south = (rng.random(len(sizes)) < 0.5)[group]
    y = np.where(rng.random(n) < 0.75, is_sick, rng.random(n) < 0.3 + 0.3 * south) * 1
    n_alike = np.bincount(2 * group + y)[2 * group + y]
    hard = rng.random(n) < np.where(n_alike == 1, 0.7, 0.1)
    signal = (2 * y - 1) * np.where(hard, 0.1, 1.9 - 0.9 * south)
    scores = expit(1.5 * (signal + rng.normal(size=n)) - 0.2).round(4)
    old_scores = expit((2 * y - 1) * np.where(y, 0.9, 0.3) + rng.normal(size=n) + 0.3).round(4)
    predicted, amount = (scores > 0.5) * 1, rng.uniform(2, 6, n).round(2)
    spread = 0.5 + 1.2 * hard + 0.3 * south
    return pd.DataFrame(
        {
            "y": y,
            "predicted": predicted,
            "scores": scores,
            "incumbent": (old_scores > 0.5) * 1,
            "incumbent_scores": old_scores,
            "decided": np.abs(scores - 0.5) > 0.2,
            "is_top": scores > np.quantile(scores, 0.9),
            "judge": np.where(rng.random(n) < 0.4, predicted, y),
            "amount": amount,
            "estimate": (amount + spread * rng.normal(size=n)).round(1),
            "old_estimate": (amount + 1.3 * rng.normal(size=n)).round(1),
            "loss": rng.beta(1 + 3 * hard + y, 4).round(2),
            "by": np.where(south, REGIONS[1], REGIONS[0]),
            GROUPS: group,
            PURE_GROUPS: 2 * group + y,
            WEIGHTS: np.where(hard, rng.uniform(2.5, MAX_WEIGHT, n), rng.uniform(0, 2, n)).round(1),
            STRATA: np.where(hard, np.where(y == predicted, "lucky", "wrong"), "easy"),
        }
    )


def strata_sizes():
    return population()[STRATA].value_counts().to_dict()


@cache
def sample(design, seed=1):
    """Rows drawn by `design`. With a judge, only those that are "labelled" have their label."""
    rng, rows = np.random.default_rng(seed), population()
    if design in (GROUPS, PURE_GROUPS):
        members = list(rows.groupby(design).indices.values())
        drawn = [members[i] for i in rng.integers(len(members), size=N_ROWS // 2)]
        rows = rows.iloc[np.concatenate(drawn)]
        rows = rows.assign(**{design: np.repeat(range(len(drawn)), [*map(len, drawn)])})
    elif design == STRATA:
        sizes = {"easy": N_ROWS // 2, "lucky": N_ROWS // 4, "wrong": N_ROWS // 4}
        members = rows.groupby(STRATA).indices
        drawn = [rng.choice(members[name], size) for name, size in sizes.items()]
        rows = rows.iloc[rng.permutation(np.concatenate(drawn))]
    else:
        rows = rows.iloc[rng.integers(len(rows), size=N_ROWS * (2 if design == JUDGE else 1))]
    labelled = rng.random(len(rows)) < (0.32 if design == JUDGE else 1)
    return rows.assign(labelled=labelled, serial=rng.random(len(rows))).reset_index(drop=True)


class Truth:
    """The true metrics of some `rows` of the population. Each method is named after its metric."""

    def __init__(self, rows, design, prevalence=None, abstains=False):
        self.rows, self.design, self.prevalence = rows, design, prevalence
        self.y, self.predicted, self.scores = (rows[c].to_numpy() for c in rows.columns[:3])
        self.misses = np.abs(rows.amount - rows.estimate).to_numpy()
        self.answered = rows.decided.to_numpy() if abstains else True

    def _as_sampled(self, counted):
        counted = np.broadcast_to(counted, len(self.y))
        if self.design in (GROUPS, PURE_GROUPS):
            groups = self.rows[self.design].to_numpy()
            return counted / np.maximum(np.bincount(groups, counted), 1)[groups]
        return counted * (self.rows[WEIGHTS].to_numpy() if self.design == WEIGHTS else 1.0)

    def _by_class(self, share):
        positive, negative = self._as_sampled(self.y == 1), self._as_sampled(self.y == 0)
        return share * positive / positive.sum() + (1 - share) * negative / negative.sum()

    def weights(self, counted=True):
        """Each row's weight in a mean over the `counted` rows."""
        if self.prevalence is None:
            return self._as_sampled(counted)
        return self._by_class(self.prevalence) * counted

    def mean(self, values, counted=True):
        return np.average(values, weights=self.weights(counted))

    def accuracy(self):
        return self.mean(self.y == self.predicted, self.answered)

    def error(self):
        return 1 - self.accuracy()

    def recall(self):
        return self.mean(self.predicted, self.y == 1)

    def specificity(self):
        return 1 - self.mean(self.predicted, self.y == 0)

    def precision(self):
        return self.mean(self.y, self.predicted == 1)

    def npv(self):
        return 1 - self.mean(self.y, self.predicted == 0)

    sensitivity, ppv = recall, precision

    def balanced_accuracy(self):
        return (self.recall() + self.specificity()) / 2

    def balanced_error(self):
        return 1 - self.balanced_accuracy()

    def f1(self, label=1):
        counted = (self.y == label) | (self.predicted == label)
        return sk.f1_score(
            self.y == label, self.predicted == label, sample_weight=self.weights(counted)
        )

    def f1_macro(self):
        return (self.f1(0) + self.f1(1)) / 2

    def selection_rate(self):
        return self.mean(self.predicted)

    def coverage(self):
        return self.mean(self.rows.decided)

    def cost(self):
        return self.mean(10 * (self.y > self.predicted))

    def gain(self):
        return self.mean(10 * self.y * self.predicted)

    def loss(self):
        return self.mean(self.rows.loss)

    def roc_auc(self):
        return sk.roc_auc_score(self.y, self.scores, sample_weight=self._by_class(0.5))

    def brier(self):
        return self.mean((self.y - self.scores) ** 2)

    def top_precision(self):
        return self.mean(self.y, self.rows.is_top.to_numpy())

    def calibration(self):
        bins = self.scores < 0.5, self.scores >= 0.5
        return max(abs(self.mean(self.y - self.scores, rows)) for rows in bins)

    def absolute_error(self):
        return self.mean(np.minimum(self.misses, np.ptp(Y_RANGE)))

    def squared_error(self):
        return self.mean(np.minimum(self.misses, np.ptp(Y_RANGE)) ** 2)

    def within_tolerance(self):
        return self.mean(self.misses <= TOLERANCE)

    def error_quantile(self):
        return np.quantile(self.misses, 0.9)


@cache
def _truth_of(design, subgroup, prevalence, abstains, is_incumbent):
    rows = population()
    rows = rows if subgroup is None else rows[rows.by == subgroup]
    if is_incumbent:
        theirs = {"predicted": rows.incumbent, "scores": rows.incumbent_scores}
        rows = rows.assign(**theirs, estimate=rows.old_estimate)
    return Truth(rows, design, prevalence, abstains)


@cache
def _value(target, *setting):
    return float(getattr(_truth_of(*setting), target)())


def true_values(metric, design, subgroup=None, prevalence=None, abstains=False):
    """The metric's least and greatest value, which differ only over a range of prevalences."""
    if metric.target in ("gap", "ratio", "worst"):
        each = np.array([true_values(metric.of, design, r, prevalence, abstains) for r in REGIONS])
        least, most = each.min(axis=0), each.max(axis=0)
        worst = least if metric.higher_is_better else most
        values = {"gap": most - least, "ratio": least / most, "worst": worst}[metric.target]
        return min(values), max(values)
    shares = prevalence.get(subgroup) if isinstance(prevalence, dict) else prevalence
    design = design if design in (GROUPS, PURE_GROUPS, WEIGHTS) else None
    settings = [(design, subgroup, share) for share in (shares if np.ndim(shares) else [shares])]
    if metric.target == "difference":  # which compares every row, decided or not
        values = [
            _value(metric.of.target, *own, False, False)
            - _value(metric.of.target, *own, False, True)
            for own in settings
        ]
    else:
        values = [_value(metric.target, *own, abstains, False) for own in settings]
    return min(values), max(values)
