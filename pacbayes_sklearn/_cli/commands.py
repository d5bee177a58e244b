"""The four commands, each of which returns its exit status, and the cases that two of them read."""

import hashlib
import math
import re
import shlex
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from .._certificate import display, sentences
from .._certificate.table import Certified, members_of
from .._certify import certify as certifying
from .._certify.answers import Answers, Origin
from .._certify.reading.columns import Columns
from .._certify.reading.read import read
from .._certify.requirements.verdict import Verdict, from_any_json
from .._data.cells import MISSING_WORDS, as_number
from .._evidence.caveats import Caveat
from .._files import write_whole
from .._guards.sampling import drift_in_column, repeated_ids
from ..metrics._base import Metric
from ..metrics._costs import Cost, GivenLoss
from ..metrics._derived import innermost
from ..metrics._names import as_metric
from ..metrics._sample import Array, Coded
from ..metrics._spellings import meaning
from ..metrics._study import Study
from . import InputError, show
from .formats import read_table
from .table import AMBIGUOUS_NUMBER, Table, as_arrow, as_numpy, bare, flag, matches

_EXIT_STATUS = {"pass": 0, "fail": 3, "undecided": 4}  # every command gives 1 and 2 for errors


def certify(args: Namespace) -> int:
    sides = {"two_sided": args.two_sided, "joint": not args.no_joint}
    terms = certifying.Terms.of(args.delta, args.candidates, args.mean_bound, **sides)
    declared = {name: getattr(args, name) for name in Study.DECLARED}
    declared |= {name: _numbers(name, declared[name]) for name in ("prevalence", "population")}
    table = certifying.certify(read_cases(args, Study(metrics=_metrics(args), **declared)), terms)
    _show_claims(repr(table), table)
    _write((table if len(table) > 1 else next(iter(table.values()))).to_json(), args.output)
    return 0


def _numbers(option: str, words: list[str] | None) -> Any:
    """Plain numbers; or a dict, from words such as high=1200, or north=0.1:0.2 for a range."""
    if words is None:
        return None
    names, _, texts = zip(*(word.rpartition("=") for word in words), strict=True)
    if unclear := next(filter(re.compile(AMBIGUOUS_NUMBER).match, texts), None):
        raise InputError(f"In --{option}, the point in {unclear} may separate thousands. Drop it.")
    try:
        numbers = [[*map(float, text.split(":"))] if ":" in text else float(text) for text in texts]
    except ValueError:
        raise InputError(f"--{option} takes numbers, as in north=0.1; got {words}.") from None
    if (any(names) or option == "population") and len(set(names) - {""}) < len(names):
        raise InputError(f"--{option} must name each number once, as in north=0.1; got {words}.")
    return dict(zip(names, numbers, strict=True)) if any(names) else numbers


def _metrics(args: Namespace) -> list[Metric]:
    texts: list[str] = []
    for gap, piece in re.findall(r"([,\s]*)([^,\s]+)", " ".join(args.metrics)):
        is_in_brackets = texts and texts[-1].count("(") > texts[-1].count(")")
        texts.append(texts.pop() + gap + piece if is_in_brackets else piece)
    metrics = list(dict.fromkeys(map(as_metric, texts)))
    if args.cost:
        try:
            costs = {(true, predicted): float(cost) for true, predicted, cost in args.cost}
        except ValueError:
            raise InputError("--cost takes two labels and then a finite number.") from None
        if len(costs) < len(args.cost):
            raise InputError("--cost prices an outcome twice. List each outcome once.")
        metrics.append(Cost(costs))
    if args.loss and not any("loss" in metric.columns for metric in metrics):
        metrics.append(GivenLoss._from_text(name=args.loss if args.loss_range else "failure rate"))
    return metrics or [as_metric("error")]


def check(args: Namespace) -> int:
    from .._certify.requirements.requirements import Requirements  # slow to import

    needs = Requirements.from_toml(args.requirements)
    verdict = needs._decide(read_cases(args, needs._study()))
    show(repr(verdict) + "\n")
    _write(verdict.to_json(), args.output)
    return _EXIT_STATUS[verdict.outcome]


class VerifiedFile:
    """JSON holds what is `certified` or a `verdict`, and the other is None. ONNX may hold both."""

    def __init__(self, path: Path) -> None:
        content = path.read_bytes()
        self.name, self.sha256 = path.name, hashlib.sha256(content).hexdigest()
        self.command = f"python -m pacbayes_sklearn verify {shlex.quote(self.name)}"
        self.has_graph = content[:1] == b"\x08" or path.suffix.lower() == ".onnx"  # as ONNX starts
        self.certified: Any
        if self.has_graph:
            from .._export.onnx_record import read_onnx

            self.certified, self.verdict = read_onnx(path)
        elif isinstance(read := from_any_json(content), Verdict):
            self.certified, self.verdict = None, read
        else:
            self.certified, self.verdict = read, None
        self.certificates = [] if self.certified is None else members_of(self.certified)
        self.certificates += [] if self.verdict is None else self.verdict.certificates


def verify(args: Namespace) -> int:
    file = VerifiedFile(args.file)
    if file.certified is not None:
        _show_claims(file.certified.summary(), file.certified)
    if file.verdict is not None:
        show(file.verdict.summary() + "\n")
    if reason := sentences.why_void(file.certificates):
        raise InputError(
            f"NOT GUARANTEED. The figures add up, but they promise nothing, because {reason}. Ask "
            "for a certificate on rows that played no part in building the model."
        )
    show("Verified: the figures follow from the evidence, and the checksum matches.")
    if file.has_graph:
        show("The graph is the one that was exported with this certificate.")
    if file.verdict is not None:
        show(f"The verdict that it holds is {file.verdict.outcome.upper()}.")
    show("Not checked: that the evidence is true, that the assumptions hold, or who issued it.")
    if n_caveats := len({caveat for c in file.certificates for caveat in c.caveats}):
        show(f"Read the {n_caveats} caveat(s) above before you rely on it.")
    return 0


def report(args: Namespace) -> int:
    file = VerifiedFile(args.file)
    certificates = file.certificates if file.verdict is None else file.verdict.certificates
    _write(display.report(certificates, file.verdict, file), args.output)
    if sentences.why_void(file.certificates):
        show("The certificate is NOT GUARANTEED, and the page says so.")
    return 0


def _show_claims(text: str, certified: Certified) -> None:
    show(text + "\n")
    for claim in filter(sentences.is_trivial, members_of(certified)):
        show(f"Trivial, since it is true of any model: {sentences.full_claim(claim)}.\n")


def _write(text: str, path: Path | None) -> None:
    if path is not None:
        write_whole(path, f"{text}\n".encode(errors="backslashreplace"))
    show(f"Wrote {path}" if path else "Pass -o FILE to keep it as JSON.")


_KEYS = {"label": "y", "prediction": "predicted"}  # as the reader of columns calls them
_LABELS = ("label", "prediction", "incumbent", "judge")
_NUMBERS = ("scores", "incumbent_scores", "loss", "sample_weight")
_MOST_DATED_ROWS = 50_000  # beyond this, evenly spaced rows are tested for drift
_ONE_MODEL = "The file holds one fixed model's answers, and no row was left out for its outcome."
# A word for success that starts the name, or comes later in a name that does not deny it.
_NAME_OF_A_PASS = (
    r"((is)?|(?!.*(not|fail)).*)(?<![iu]n)(pass|correct|succe|(?<!re)(re)?solved|^ok$)"
)


def read_cases(args: Namespace, study: Study) -> Answers:
    """Read the columns that the study needs, and say which they are."""
    if args.loss_range and not -math.inf < args.loss_range[0] < args.loss_range[1] < math.inf:
        raise InputError("--loss-range takes two finite limits, the lower one first.")
    study = replace(study, spellings=args.spellings, loss_range=args.loss_range)
    wanted = _wanted(args, study)
    sha256, table = read_table(args.file, wanted, args.encoding, args.decimal or ".")
    taken = (f"{flag(option)} {name!r}" for option, name in table.names.items())
    show(f"Read {table.n_rows:,} rows, with {', '.join(taken)}.\n")

    numeric = _NUMBERS + _LABELS * study.is_about_quantities
    columns: dict[str, Any] = {
        option: table.numbers(option, args.decimal, option in _LABELS)
        if option in numeric
        else Coded(*table.codes(option, args.decimal))
        for option in wanted
    }
    if wanted.get("label", "") is None and "label" not in numeric:
        _refuse_doubtful_label(table, columns)
    assumptions = [_ONE_MODEL]
    lacks_range = any(vars(innermost(metric)).get("upper", 0) is None for metric in study.metrics)
    is_binary = "loss" in columns and np.isin(columns["loss"], (0, 1)).all()
    if is_binary and re.match(_NAME_OF_A_PASS, bare(name := table.names["loss"])):
        raise InputError(f"--loss takes 1 for a failure, but {name!r} seems to mark passes.")
    if is_binary and lacks_range and args.loss and not args.loss_range:
        study = replace(study, loss_range=(0, 1))
        assumptions.append(f"Column {name!r} is 1 for a failure, 0 for a pass, and never more.")
        show(f"It is assumed that column {name!r} is 1 for a failure, and 0 for a pass.\n")

    by = {table.names[key]: columns.pop(key) for key in wanted if flag(key) == "--by"}
    given = {_KEYS.get(option, option): column for option, column in columns.items()}
    names = {_KEYS.get(option, option): f"Column {name!r}" for option, name in table.names.items()}
    answers = read(study, Columns(given, by, names=names, place=table.place))
    if table.hashes or table.dates:
        rows = answers.independent_rows()
        answers.caveats += _repeats(table, answers, rows) + _drift(table, answers, rows)
    system = "another system, known by a file of its answers"
    record = {"estimator": system, "data_sha256": sha256, "columns": table.names}
    answers.origin = Origin(record=record, assumptions=tuple(assumptions))
    return answers


def _wanted(args: Namespace, study: Study) -> dict[str, str | None]:
    """The columns that the metrics need, named or not, and those that the user asks for."""
    needed, given = study.columns, vars(args)
    if args.incumbent and "incumbent_scores" in needed:  # its scores are checked against it
        needed = {*needed, "incumbent"}
    examples = {"scores": "roc_auc", "incumbent": "difference(error)", "loss": "loss"}
    examples |= {"incumbent_scores": "difference(roc_auc)", "loss_range": "loss"}
    for option, example in examples.items():
        if given[option] is not None and option.removesuffix("_range") not in needed:
            raise InputError(
                f"No metric reads {flag(option)}. Leave it out, or ask for one such as {example!r}."
            )
    options = ("label", "prediction", "incumbent", "scores", "incumbent_scores", "decided", "loss")
    wanted = {key: given[key] for key in options if _KEYS.get(key, key) in needed}
    asked = ("label", "prediction", "judge", "decided", "groups", "sample_weight", "strata")
    wanted |= {key: given[key] for key in asked if given[key] is not None}
    wanted |= {f"by {i}" if i > 1 else "by": name for i, name in enumerate(args.by, 1)}
    return wanted


def _repeats(table: Table, answers: Answers, rows: Array) -> list[Caveat]:
    for i, parts in table.hashes.items():
        if np.diff(np.sort(hashes := np.concatenate(parts)[rows])).all():
            continue
        codes = np.where(hashes == 0, -1, np.unique(hashes, return_inverse=True)[1])
        sample, outcomes = answers.sample, np.zeros(len(rows), dtype=np.int64)
        for column in (own for own in (sample.y, sample.predicted, sample.loss) if own is not None):
            own = np.unique(getattr(column, "codes", column)[rows], return_inverse=True)[1]
            outcomes = np.unique(outcomes * (own.max() + 1) + own, return_inverse=True)[1]
        is_text = any(as_number(cell) is None for cell in table.samples[i])
        if caveats := repeated_ids(table.header[i], codes, outcomes, is_text):
            return caveats
    return []


def _drift(table: Table, answers: Answers, rows: Array) -> list[Caveat]:
    outcomes = answers.outcomes(rows[:: 1 + len(rows) // _MOST_DATED_ROWS])
    for what, (dated, outcome) in outcomes.items():
        for i, parts in table.dates.items():
            dates = pa.chunked_array(parts).take(as_arrow(dated)).combine_chunks()
            coded, own = dates.dictionary_encode(), {what: (np.arange(len(dated)), outcome)}
            values, codes = coded.dictionary.to_pylist(), as_numpy(coded.indices)
            if caveats := drift_in_column(table.header[i], values, codes, own):
                return caveats
    return []


def _refuse_doubtful_label(table: Table, columns: dict[str, Any]) -> None:
    """Ask for --label if the column found by its name may hold the model's own answers.

    That takes a sign that it does, and an unused column that could hold the true labels instead.
    """
    label, predicted, scores = columns["label"], columns.get("prediction"), columns.get("scores")
    classes, follows_scores = {meaning(value) for value in label.values}, False
    # PyCaret and Hugging Face pipelines write their answers under this name.
    is_suspect = bare(table.names["label"]) in ("label", "labels")
    if scores is not None and len(classes) == 2:
        ends = [0.02, 0.98] if is_suspect else [0, 1]  # a few answers may have been overridden
        a, b = (np.quantile(scores[label.codes == i], ends, method="nearest") for i in (0, 1))
        follows_scores = a[1] <= b[0] or b[1] <= a[0]
    answers = matches(table.header, "prediction", None)
    if predicted is not None:
        is_suspect = np.array_equal(label.codes, predicted.codes)
    for i, cells in table.samples.items() if is_suspect or follows_scores else ():
        values = {meaning(cell) for cell in set(cells)} - MISSING_WORDS
        is_alike = (is_suspect and values == classes) or (follows_scores and len(values) <= 5)
        is_known = table.header[i] in table.names.values() or i in answers
        if is_alike and len(values) > 1 and not is_known:
            raise InputError(
                f"Column {table.names['label']!r} may hold the model's own answers, and column "
                f"{table.header[i]!r} the true labels. Name the column of true labels with --label."
            )
