"""The classes of a study, its true labels and answers as codes for them, and its scores.

Every door follows this one policy, which ``docs/labels.md`` sets out for users.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from ..._data.cells import MISSING_WORDS
from ..._evidence.caveats import Caveat
from ...metrics._derived import innermost
from ...metrics._errors import NPV, Error, OverClasses, Specificity
from ...metrics._sample import Array, Coded, Mask
from ...metrics._scores import RocAuc
from ...metrics._spellings import Names, meaning, spelling, tidy
from ...metrics._study import Study, positive_class
from .columns import Columns, as_array, in_order, recoded

MAX_CLASSES = 1000
LABEL_COLUMNS = ("y", "predicted", "incumbent", "judge")

_MISSING_WORDS = MISSING_WORDS - {"-"}  # that, and "none" in lower case, often name a class
_UNLABELLED_CODE = re.compile(r"-1|-100|-9+|99+|255|unknown|unsure|unlabell?ed|missing|tbd|n\.a\.")
_FRACTION = re.compile(r"[+-]?\d*([.,]\d*[1-9]\d*|([.,]\d*)?e-\d+)%?", re.IGNORECASE)
_PARTNERS = {"0": 1, "1": 0, "-1": 1}
_RECURRING = 3  # rows with one value


def is_missing_word(value: Any) -> bool:
    return isinstance(value, str) and value != "none" and value.strip().lower() in _MISSING_WORDS


def rows_with(column: Coded, values: Sequence[bool]) -> Mask:
    """The rows whose value is one of those that are marked."""
    return np.array([*values, False])[column.codes]


def require_one_spelling(
    columns: Columns, key: str, column: Coded, study: Study, declared: Any = (), among: Any = None
) -> None:
    """Refuse Yes beside yes in one column, which may be one value or two, unless that was said."""
    if study.spellings is not None:
        return
    spelt, first = {*map(spelling, declared)}, dict[str, Any]()
    for value in column.values if among is None else among:
        other = first.setdefault(meaning(value), value) if isinstance(value, str) else value
        if other is not value and len(both := {spelling(other), spelling(value)}) > 1:
            if both <= spelt or is_missing_word(value):
                continue
            cure = "list both in classes=" if key in LABEL_COLUMNS else "rename one"
            raise ValueError(
                f"{columns.holds(key, column, column == value)}, and also {other!r:.60}. If they "
                f"are the same, spell them alike; if not, {cure}. On the command line, pass "
                "--spellings same or --spellings distinct."
            )


class Labels:
    """Reads the columns of labels. It leaves the `classes`, `fields` of `Sample`, and `caveats`."""

    def __init__(self, study: Study, columns: Columns) -> None:
        self._study, self._columns = study, columns
        self._given = {key: columns.coded(key) for key in LABEL_COLUMNS if key in columns}
        self._given["y"] = self._without_missing_words(self._given.get("y") or columns.coded("y"))
        self.caveats: list[Caveat] = []
        self.classes = self._found_classes() if study.classes is None else study.classes

        names = self._names(self.classes)
        self._coded = {
            key: Coded(names.names, recoded(own.codes, [*map(names.include, own.values)]), own)
            for key, own in self._given.items()
        }
        y, predicted = self._coded["y"], self._coded.get("predicted")
        labelled = y.codes >= 0
        if study.is_about_classes:
            self._check_spellings()
            self._check_true_labels()
            for key in self._coded.keys() - {"y"}:
                self._check_answers(key)
            self._note_absent_classes()
        self.fields: dict[str, Any] = dict(self._coded)
        self.fields["labelled"] = None if labelled.all() else labelled
        if predicted is not None:
            unanswered, no_class = predicted.codes < 0, self._is_no_class(predicted)
            if study.admits_new_classes:
                no_class &= predicted != y
            elif study.is_about_classes:
                unanswered |= no_class & (predicted == y)  # neither is a declared class
            no_class |= unanswered
            self.fields["unanswered"] = unanswered if unanswered.any() else None
            self.fields["no_class"] = no_class if no_class.any() else None
            self._note_unusable(no_class if study.is_about_classes else unanswered, labelled)

    def _names(self, labels: Sequence[Any] = ()) -> Names:
        return Names(labels, exact=self._study.spellings == "distinct")

    def _holds(self, key: str, rows: Mask) -> str:
        return self._columns.holds(key, self._given[key], rows)

    def _is_no_class(self, column: Coded) -> Mask:
        return column.codes >= len(self.classes)

    def _without_missing_words(self, y: Coded) -> Coded:
        """Words such as NA mark a row as unlabelled, unless they were declared as classes."""
        declared = {*map(tidy, self._study.classes or ())}
        is_word = [is_missing_word(value) and tidy(value) not in declared for value in y.values]
        if not any(is_word):
            return y
        is_doubtful = [word and bool(tidy(v)) for word, v in zip(is_word, y.values, strict=True)]
        if "judge" in self._columns and self._study.classes is None and any(is_doubtful):
            raise ValueError(
                f"{self._columns.holds('y', y, rows_with(y, is_doubtful))}, which may be a class "
                "or a missing label. Leave unlabelled rows empty, or list every class in classes=."
            )
        kept = [value for value, word in zip(y.values, is_word, strict=True) if not word]
        new_codes = np.where(is_word, -1, np.cumsum(np.logical_not(is_word)) - 1)
        return Coded(kept, recoded(y.codes, new_codes.tolist()))

    def _found_classes(self) -> list[Any]:
        """The true labels, and those that the user named. An answer is not taken on trust."""
        study, names = self._study, self._names()
        predicted = self._given.get("predicted")
        answers = [v for v in (predicted.values if predicted else ()) if not is_missing_word(v)]
        for label in (*study.classes_so_far, *self._given["y"].values):
            names.include(label)
        if not names.names and "y" not in study.columns:  # nothing else can tell
            for label in answers:
                names.include(label)
        answered, is_open = self._names(answers), len(names.names) < 2
        for label in study.named_labels:
            if (position := answered.find(label)) is not None or is_open:
                names.include(label if position is None else answers[position])
        if len(names.names) < 2:  # the rows may happen to lack a second class
            for label in answers if len({*map(meaning, answers + names.names)}) <= 2 else ():
                names.include(label)
        if len(names.names) == 1 and meaning(lone := names.names[0]) in _PARTNERS:
            names.include(_spelt_like(_PARTNERS[meaning(lone)], lone))
        return in_order(names.names)

    def _check_spellings(self) -> None:
        """Only those of a class matter, since any other answer is wrong however it is spelt."""
        names, declared = self._names(self.classes), self._study.classes or ()
        for key, given in self._given.items():
            found = {v: self.classes[i] for v in given.values if (i := names.find(v)) is not None}
            require_one_spelling(self._columns, key, given, self._study, declared, among=found)
            for value, label in found.items():
                if spelling(value) != spelling(label) and str(value).lower() == str(label).lower():
                    text = f"{value!r:.60} was read as the class {label!r:.60}."
                    self.caveats.append(Caveat("note", text))
                    break

    def _check_true_labels(self) -> None:
        study, y, given = self._study, self._coded["y"], self._given["y"]
        strays = self._is_no_class(y)
        others = [meaning(label) for label in study.classes or self.classes]
        for value in given.values:
            if _is_unlabelled_code(value, others) and not self._is_vouched_for(value):
                raise ValueError(
                    f"{self._holds('y', given == value)}, which may be a class or a code for a "
                    "missing label. Leave unlabelled rows empty, or list every class in classes=."
                )
        if study.classes is not None or is_open(self.classes, len(y)):
            self._refuse_quantities("y", strays if study.classes is not None else y.codes >= 0)
        if len(self.classes) > MAX_CLASSES and _depends_on_classes(study):
            raise ValueError(
                f"There are {len(self.classes):,} different labels, and these metrics take up to "
                f'{MAX_CLASSES:,} classes. "error", "accuracy" and a Loss take any number.'
            )
        if not strays.any():
            return
        problem = (
            f"{strays.sum():,} of {len(y):,} rows have labels other than the model's classes, "
            f"{self.classes!r:.200}: {self._holds('y', strays)}."
        )
        only_errors = all(isinstance(innermost(metric), Error) for metric in study.metrics)
        is_recoded = strays.sum() == np.count_nonzero(y.codes >= 0)
        is_served = only_errors and not (is_recoded or study.prevalence or "judge" in self._given)
        if not (is_served or study.admits_new_classes):
            raise ValueError(f"{problem} Encode them as for the model, or list them in classes=.")
        self.caveats.append(Caveat("warning", f"{problem} A wrong answer there is an error."))

    def _is_vouched_for(self, label: Any) -> bool:
        """Whether it is known to be a class, or a model answers it at least a tenth as often."""
        study, y, code = self._study, self._coded["y"], self._names(self.classes).find(label)
        known = study.classes or [*study.named_labels, *study.classes_so_far]
        answers = (self._coded[key] for key in self._coded.keys() & {"predicted", "incumbent"})
        n_true, *n_answers = (np.sum(own.codes == code) for own in (y, *answers))
        return self._names(known).find(label) is not None or 0 < n_true <= 10 * sum(n_answers)

    def _refuse_quantities(self, key: str, rows: Mask) -> None:
        given = self._given[key]
        if rows.any():
            are_fractions = [bool(_FRACTION.fullmatch(str(value))) for value in given.values]
            rows = rows & rows_with(given, are_fractions)
        if 2 * np.count_nonzero(rows) > np.count_nonzero(given.codes >= 0):
            raise ValueError(
                f"{self._holds(key, rows)}, which looks like a score or a quantity. Encode each "
                "row's class there, or ask for a metric of scores or quantities, such as roc_auc "
                "or absolute_error."
            )

    def _check_answers(self, key: str) -> None:
        study, column, given = self._study, self._coded[key], self._given[key]
        strays, y = self._is_no_class(column), self._coded["y"]
        if key == "incumbent" and (is_missing := column.codes < 0).any():
            raise ValueError(f"{self._holds(key, is_missing)}. Give its answer for every row.")
        if not strays.any():
            return
        self._refuse_quantities(key, strays)
        unknown = strays & ~rows_with(given, [*map(is_missing_word, given.values)])
        is_first = not (study.classes_so_far or study.admits_new_classes)
        is_recoded = is_first and unknown.any() and not (~strays & (column.codes >= 0)).any()
        is_recoded = is_recoded and (study.classes is not None or bool((y.codes >= 0).any()))
        if key == "incumbent":  # whose wrong answers would flatter the model
            tells_apart = any(metric._tells_wrong_answers_apart for metric in study.metrics)
            is_recoded = is_recoded or tells_apart or _looks_recoded(column, strays, y)
        if is_recoded:
            raise ValueError(
                f"{self._holds(key, unknown if unknown.any() else strays)}, but the classes are "
                f"{self.classes!r:.200}. Encode it as the true labels are, or list every class in "
                "classes=."
            )
        could_be_class = study.classes is None and unknown.any() and (y.codes < 0).any()
        if key == "predicted" and could_be_class and _depends_on_classes(study):
            raise ValueError(
                f"{self._holds(key, unknown)}, which no true label is. Since some rows have no "
                "label, it may be a class or a failure to answer. List every class in classes=."
            )

    def _note_absent_classes(self) -> None:
        """A misspelt label makes a class of its own, whose rows a recall passes over."""
        if self._study.classes is not None or not self._study.named_labels:
            return
        answers = self._names(self._given.get("predicted", self._given["y"]).values)
        if absent := [label for label in self.classes if answers.find(label) is None]:
            flatters = (isinstance(innermost(m), NPV | Specificity) for m in self._study.metrics)
            if len(self.classes) - len(absent) == 2 and any(flatters):
                raise ValueError(
                    f"The model answers with two classes, but y also holds {absent[:5]}. Leave "
                    "unlabelled rows empty, or list every class in classes=."
                )
            text = f"These classes are never predicted: {absent!r:.200}. Check their spelling."
            self.caveats.append(Caveat("note", text))

    def _note_unusable(self, rows: Mask, labelled: Mask) -> None:
        if self._study.classes is None and not labelled.all():  # the others may well be classes
            rows = rows & (labelled | (self._coded["predicted"].codes < 0))
        is_open_ended = self._study.classes is None and is_open(self.classes, len(rows))
        if rows.any() and not is_open_ended:
            self.caveats.append(unusable_caveat(rows, self._holds("predicted", rows)))


def unusable_caveat(rows: Mask, example: str) -> Caveat:
    return Caveat(
        "warning",
        f"{rows.sum():,} of the {len(rows):,} answers are missing or unknown, and each gets the "
        f"metric's worst loss: {example}.",
    )


def is_open(classes: Sequence[Any], n_rows: int) -> bool:
    """Whether the true labels are so varied that they are open-ended answers, and no classes."""
    return len(classes) > min(max(n_rows // 2, 20), MAX_CLASSES)


def _depends_on_classes(study: Study) -> bool:
    """Whether a figure changes with which of the answers are taken for classes."""
    return bool(study.prevalence) or any(
        metric._tells_wrong_answers_apart or isinstance(innermost(metric), OverClasses)
        for metric in study.metrics
    )


def _is_unlabelled_code(value: Any, classes: list[str]) -> bool:
    """Whether it is a usual code for a missing label, and stands apart from the other classes."""
    if not _UNLABELLED_CODE.fullmatch(text := meaning(value)):
        return False
    others = [label for label in classes if label != text]
    numbers = [int(label) for label in others if label.removeprefix("-").isdecimal()]
    reach = int(text) // 2 if text.isdecimal() else np.inf
    return len(others) > 1 and all(0 <= number < reach for number in numbers)


def _looks_recoded(column: Coded, strays: Mask, y: Coded) -> bool:
    """Whether a few unknown answers keep coming up, while a common class never does."""
    n_answers, n_labels = (
        np.bincount(codes[codes >= 0], minlength=len(y.values)) for codes in (column.codes, y.codes)
    )
    recurring = n_answers[column.codes[strays]] >= _RECURRING
    return bool(recurring.mean() > 0.5 and (n_labels[n_answers == 0] >= _RECURRING).any())


def _spelt_like(number: int, example: Any) -> Any:
    if not isinstance(example, str):
        return type(example)(number)
    return str(bool(number)) if spelling(example) in ("true", "false") else str(number)


def read_quantities(study: Study, columns: Columns) -> tuple[dict[str, Any], list[Caveat]]:
    """The fields of `Sample` for a regressor's true values and answers, and caveats on them."""
    if "judge" in columns:
        raise ValueError("judge= is for classes. Leave it out, and pass only the labelled rows.")
    keeps_type = not study.is_about_quantities  # a user's Loss may take them for classes
    fields: dict[str, Any] = {"y": np.broadcast_to(0.0, len(columns))}
    lacking: dict[str, Array] = {"y": np.full(len(columns), "y" in study.columns)}
    caveats = []
    for key in filter(columns.__contains__, LABEL_COLUMNS):
        numbers = columns.numbers(key, keeps_type=keeps_type)
        lacking[key] = rows = ~np.isfinite(numbers)
        fields[key] = np.where(rows, 0.0, numbers) if rows.any() else numbers
        if key == "incumbent" and rows.any():
            raise ValueError(f"{columns.holds(key, numbers, rows)}. It needs a finite number.")
        if key == "predicted" and rows.any():
            caveats.append(unusable_caveat(rows, columns.holds(key, numbers, rows)))
            fields["unanswered"] = fields["no_class"] = rows
    return {**fields, "labelled": ~lacking["y"] if lacking["y"].any() else None}, caveats


def read_labels(study: Study, columns: Columns) -> tuple[Study, dict[str, Any], list[Caveat]]:
    """The study with its classes, which are none for quantities; fields of `Sample`; caveats."""
    if study.is_about_classes and (study.is_about_quantities or study.classes == []):
        key = next((m.key for m in study.metrics if m._about == "classes"), "prevalence=")
        raise ValueError(
            f"{key!r} is for classes, but these rows hold quantities. Ask for "
            '"absolute_error", "squared_error", a metrics.ErrorQuantile or a metrics.Loss.'
        )
    is_named = study.is_about_classes or study.classes or study.pos_label is not None
    is_open_question = study.classes is None and not study.is_about_quantities
    has_text = not is_named and is_open_question and any(map(columns.holds_text, LABEL_COLUMNS))
    if study.is_about_quantities or not (is_named or has_text):
        return replace(study, classes=[]), *read_quantities(study, columns)
    labels = Labels(study, columns)
    if study.pos_label is not None:  # a misspelt one is refused, even if no metric needs it
        positive_class(study.pos_label, labels.classes)
    return replace(study, classes=labels.classes), labels.fields, labels.caveats


_MOST_COMPARED = 20_000  # rows, when scores are checked against predictions
_FEWEST_COMPARED = 10  # on each side
_WORD, _NAMES_A_SCORE = re.compile(r"-?\d+(?:\.\d+)?|[^\W\d_]+"), re.compile(r" (p|prob\w*) ")


class ModelScores(NamedTuple):
    """An estimator's own scores, whose columns are known to follow the classes."""

    array: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape


def read_scores(
    study: Study, columns: Columns, key: str, fields: Mapping[str, Any]
) -> tuple[Array, list[Caveat]]:
    """The scores for the positive class or, if there is none, all. `fields` has the labels."""
    values, name, classes = columns.given[key], columns.name(key), study.classes
    positive = classes.index(study.positive) if study.has_positive else None
    headers = _headers(values)
    if isinstance(values, Mapping):
        values = np.column_stack([as_array(column, name) for column in values.values()])
    if is_own := isinstance(values, ModelScores):
        values = np.pad(values.array, [(0, 0), (0, len(classes) - values.shape[1])])
    columns.given[key] = values
    scores, notes = columns.numbers(key, is_table=True), list[str]()
    if (missing := np.isnan(scores if scores.ndim == 1 else scores.max(axis=1))).any():
        raise ValueError(
            f"{name} is NaN or missing in {missing.sum():,} rows, first in "
            f"{columns.first(missing)}. Give every row a score; leaving rows out would flatter the "
            "model."
        )
    if scores.ndim == 1:
        if positive is not None and _matched(headers, classes) not in ([None], [positive], []):
            raise ValueError(
                f"{name} is named {headers[0]!r}, but the positive class is {study.positive!r}. "
                "Pass the scores for that class."
            )
    elif not is_own:
        scores, notes = _by_class(scores, headers, study, name)
    if scores.ndim == 2 and positive is not None:
        scores = scores[:, positive]
    if positive is not None and not is_own:
        _refuse_if_misdirected(scores, study, name, key, fields)
    return scores, [Caveat("note", note) for note in notes]


def _headers(values: Any) -> list[Any]:
    if isinstance(values, Mapping) or hasattr(values, "columns"):
        return list(getattr(values, "column_names", getattr(values, "columns", values)))
    return [name] if isinstance(name := getattr(values, "name", None), str) else []


def _matched(headers: Sequence[Any], classes: Sequence[Any]) -> list[int | None]:
    """The class that each header names, alone or among other words, as in "P(spam)"."""

    def words(text: Any) -> str:
        return " ".join(["", *map(meaning, _WORD.findall(str(text))), ""])

    found = [Names(classes).find(header) for header in headers]
    longest_first = sorted(enumerate(map(words, classes)), key=lambda pair: -len(pair[1]))
    for j, header in enumerate(map(words, headers)):
        # A lone column such as "fold_0" is about no class.
        if found[j] is None and (headers[1:] or _NAMES_A_SCORE.search(header)):
            found[j] = next((i for i, own in longest_first if own.strip() and own in header), None)
    return found


def _by_class(
    scores: Array, headers: list[Any], study: Study, name: str
) -> tuple[Array, list[str]]:
    """With its columns in the order of the classes, and normalised if they are logits."""
    classes, notes = study.classes, []
    found = _matched(headers, classes)
    is_named = None not in found and len(set(found)) == len(classes)
    is_unnamed = headers == list(range(len(headers))) or set(found) == {None}
    if scores.shape[1] != len(classes) or not (is_named or is_unnamed):
        has = f"the columns {headers!r:.200}" if headers else f"shape {scores.shape}"
        raise ValueError(
            f"{name} has {has}, and the classes are {classes!r:.200}. Give each row its score for "
            "the positive class, or a column for each class, with all of them listed in classes=."
        )
    if is_named:
        scores = scores[:, np.argsort(np.array(found))]
    else:
        notes.append(f"The columns of {name} were read as the classes {classes!r:.200}.")
    if scores.min() >= 0 and scores.max() <= 1:
        return scores, notes
    if scores.min() >= 0 and np.allclose(scores.sum(axis=1), 100, atol=2):
        return scores / 100, notes
    scores = np.nan_to_num(scores, posinf=1e300, neginf=-1e300)
    notes.append(f"The columns of {name} were read as logits, and normalised by the softmax.")
    scored = [metric for metric in study.metrics if "scores" in metric.columns]
    if not all(isinstance(innermost(metric), RocAuc) for metric in scored):
        return softmax(scores, axis=1), notes
    positive = classes.index(study.positive)  # its log-odds rank alike, and cannot round to a tie
    return scores[:, positive] - logsumexp(np.delete(scores, positive, axis=1), axis=1), notes


def _refuse_if_misdirected(
    scores: Array, study: Study, name: str, key: str, fields: Mapping[str, Any]
) -> None:
    """Compare them with the same model's answers, or an incumbent's with the true labels."""
    answers = fields.get("predicted" if key == "scores" else "incumbent")
    if answers is None and key == "scores":
        return
    guide = fields["y"] if answers is None else answers
    rows = np.flatnonzero((guide.codes >= 0) & (guide.codes < len(study.classes)))
    rows = rows[:: 1 + len(rows) // _MOST_COMPARED]
    is_flagged: Mask = guide[rows] == study.positive
    flagged, others = scores[rows][is_flagged], np.sort(scores[rows][~is_flagged])
    m, n = len(flagged), len(others)
    if not (m and n):
        return
    below = np.searchsorted(others, flagged, "left") + np.searchsorted(others, flagged, "right")
    agreement, spread = below.mean() / (2 * n), np.sqrt((m + n + 1) / (12 * m * n))
    cure = f"Pass each row's score for the positive class, {study.positive!r}."
    top = 1 if scores.max() <= 1 else 100
    never_low = top / len(study.classes) <= scores.min() and scores.max() <= top
    overlap = min(m, n) >= _FEWEST_COMPARED and others[-1] > flagged.min()
    if never_low and overlap:
        cure += " If it is that, pass the incumbent's predictions too." * (answers is None)
        raise ValueError(
            f"{name} is never below {scores.min():.3g}, whatever the answer, so it seems to be the "
            f"confidence in whichever class was predicted. {cure}"
        )
    if agreement < 0.5 - 3 * spread:
        what = "true labels" if answers is None else "predictions"
        raise ValueError(f"{name} runs against the {what}, as another class's scores would. {cure}")
