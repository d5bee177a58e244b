"""The hold-out: a learnt model as it stands, on the rows that it never saw."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._evidence.base import Evidence
from ..metrics._designs import rows_or_groups
from ..metrics._errors import ClassError, Error
from ..metrics._sample import Coded, Sample
from .protocol import Finding, FitResult, Trained


def error_evidence(trained: Trained, answers: Any, **terms: Any) -> list[Evidence]:
    """Evidence on the error, then on each class's, from the certification rows' predicted codes."""
    table, rows = trained.table, trained.split.bound_rows
    classes = range(len(table.classes))
    y, predicted = (Coded(classes, np.asarray(codes)) for codes in (table.codes[rows], answers))
    sample = Sample(y=y, predicted=predicted, groups=group_codes(trained))
    design = rows_or_groups(sample, **terms)
    return [design.evidence(metric, sample) for metric in (Error(), *map(ClassError, classes))]


def group_codes(trained: Trained) -> Any:
    """A number for the group of each certification row; None if the rows are independent."""
    split = trained.split
    return split.position[split.bound_rows] if split.unit == "group" else None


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
