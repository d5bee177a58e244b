"""Fitting a search's candidates, on one worker or many."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from .._certificate.core import Certificate
from .._certify.certify import classes_on_bound_rows
from .protocol import Trained
from .sharing import Candidate, with_steps


@dataclass
class CandidateResult:
    """How a candidate did. Only a batch's best keeps its model."""

    index: int
    seconds: float = 0.0
    certificate: Certificate | None = None
    bound: float = math.inf  # that it is ranked by
    bound_if_sound: float = math.inf  # which still ranks candidates when a caller voids them all
    model: Any = None
    error: Exception | None = None

    @property
    def standing(self) -> tuple[float, int]:
        """Lower is better."""
        return self.bound_if_sound, self.index


def keep_best_model(outcomes: list[CandidateResult]) -> None:
    holders = [outcome for outcome in outcomes if outcome.model is not None]
    for outcome in sorted(holders, key=lambda outcome: outcome.standing)[1:]:
        outcome.model = None


@dataclass(frozen=True)
class Runner:
    balanced: bool  # rank by the balanced certificate
    tolerant: bool  # record a candidate's error, instead of raising it

    def run(
        self, families: list[list[Candidate]], n_jobs: int | None
    ) -> Iterable[list[CandidateResult]]:
        workers = effective_n_jobs(n_jobs)
        streams = getattr(get_active_backend()[0], "supports_return_generator", False)
        parallel = Parallel(n_jobs, return_as="generator" if streams else "list")
        if len(families) >= workers:
            return parallel(delayed(self._fit)(family) for family in families)
        # Too few learners to keep the workers busy, so share out their candidates too.
        starts = list(parallel(delayed(self._train)(family) for family in families))
        return parallel(
            delayed(self._finish)(family[i::workers], *start)
            for family, start in zip(families, starts, strict=True)
            for i in range(min(workers, len(family)))
        )

    def _bound(self, model: Any, overall: Certificate) -> float:
        ranked = classes_on_bound_rows(model, overall).balanced if self.balanced else overall
        return ranked.risk_bound

    def _fit(self, family: list[Candidate]) -> list[CandidateResult]:
        return self._finish(family, *self._train(family))

    def _train(self, family: list[Candidate]) -> tuple[Trained | Exception, float]:
        """The shared learner's result, and each candidate's part of the time that it took."""
        start = time.perf_counter()
        result: Trained | Exception
        try:
            result = family[0].fit.train()
        except Exception as error:
            if not self.tolerant:
                raise
            result = error
        return result, (time.perf_counter() - start) / len(family)

    def _finish(
        self, family: Iterable[Candidate], trained: Trained | Exception, seconds: float
    ) -> list[CandidateResult]:
        outcomes = []
        for candidate in family:
            outcome, start = CandidateResult(candidate.index), time.perf_counter()
            try:
                if isinstance(trained, Exception):
                    raise trained
                final = copy.copy(candidate.fit.model)  # so that the plan keeps no loser alive
                replace(candidate.fit, model=final).finish(trained)
                model = with_steps(candidate.estimator, trained.table.steps, final)
                certificate = final.certificate_
                bound = if_sound = self._bound(final, certificate)
                if certificate._is_void:
                    sound = certificate._reissued(limitations=(), leaked_steps=())
                    if_sound = self._bound(final, sound)
                outcome = CandidateResult(candidate.index, 0.0, certificate, bound, if_sound, model)
            except Exception as error:
                if not self.tolerant:
                    raise
                outcome.error = error
            outcome.seconds = seconds + time.perf_counter() - start
            outcomes.append(outcome)
            keep_best_model(outcomes)
        return outcomes
