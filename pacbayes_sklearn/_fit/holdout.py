"""The hold-out: a learnt model as it stands, on the rows that it never saw."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .._evidence.base import Evidence
from ..metrics._errors import ClassError, Error
from ..metrics._sample import Sample
from .protocol import Finding, FitResult, Trained


def error_evidence(trained: Trained, answers: Any, **terms: Any) -> list[Evidence]:
    """From the label codes predicted for the bound rows: on the error, and then on each class's."""
    table, rows = trained.table, trained.split.bound_rows
    sample = Sample(y=table.codes[rows], predicted=answers, groups=trained.groups_of(rows), **terms)
    metrics = Error(), *map(ClassError, range(len(table.classes)))
    return [metric._evidence(sample) for metric in metrics]


def answers_on_bound_rows(trained: Trained) -> Any:
    learned = trained.learned
    return learned.predictor.labels(trained.blocks(trained.split.bound_rows), learned.device)


@dataclass(frozen=True)
class HoldOutCertifier:
    bound: str

    def certify(self, trained: Trained) -> FitResult:
        answers = answers_on_bound_rows(trained)
        overall, *classes = error_evidence(trained, answers, bound=self.bound)
        return FitResult(
            predictor=trained.learned.predictor,
            answers=answers,
            findings=[Finding(overall)],
            class_evidence=classes,
        )
