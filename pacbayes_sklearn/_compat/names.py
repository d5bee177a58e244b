"""The one table from the names in stored files to where those classes are now.

Pickles and skops files name a class by its module. To move or rename one that users may have
stored, add a line here. The tests of stored files fail until it is there.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .._version import PACKAGE

# A line is about a folder, a module, or one "module:name"; the most specific line applies.
# Lines chain, so a class that moves again needs only one more.
MOVED = {
    "_certificate.caveats": "_compat.certificates",
    "_certificate.evidence": "_evidence.base",
    "_certificate.frozen": "_evidence.frozen",
    "_certificate.proofs": "_evidence",
    "_certify.lookup:CountFromSearch": "_compat.models",
    "_certify.requirements.line": "_certify.requirements.verdict",
    "_certify.requirements.line:Line": "_certify.requirements.verdict:RequirementResult",
    "_claims.difference": "_certify.functions",
    "_claims.metrics": "_certify.functions",
    "_core.overlap": "_guards.seen_rows",
    "_core.regression": "_estimators.fitting.regression",
    "_core.stock": "_estimators.fitting.sklearn_learner",
    "_core.unseen": "_certify.functions",
    "_data.column_merge": "_data.preprocessing",
    "_data.free_text": "_data.documents",
    "_data.levels": "_data.tables",
    "_data.moments": "_guards.moments",
    "_data.native_categories": "_data.encoder",
    "_data.near_copies": "_guards.near_copies",
    "_data.positions": "_guards.positions",
    "_data.profile": "_guards.changed_columns",
    "_data.row_memory": "_guards.row_memory",
    "_data.same_table": "_guards.same_table",
    "_data.scaling": "_data.encoder",
    "_data.spellings": "metrics._spellings",
    "_drawing.evidence": "_report.plots.evidence",
    "_drawing.metrics": "_report.plots.metrics",
    "_estimators.abstaining": "_estimators.any_classifier",
    "_estimators.erm": "_estimators.networks",
    "_estimators.fitting": "_fit",
    "_estimators.mlp": "_estimators.networks",
    "_estimators.recursive": "_estimators.networks",
    "_estimators.regressor": "_estimators.any_classifier",
    "_estimators.search.search": "_estimators.search",
    "_estimators.threshold": "_estimators.any_classifier",
    "_estimators.thresholds.abstention": "_fit.thresholds",
    "_estimators.thresholds.binary": "_fit.thresholds",
    "_estimators.thresholds.scores": "_fit.thresholds",
    "_evidence.chosen_by_group": "_evidence.chosen",
    "_evidence.class_average": "_evidence.several_means",
    "_evidence.holdout": "_evidence.base",
    "_evidence.quantile": "_evidence.ranking",
    "_evidence.recursive": "_evidence.pac_bayes",
    "_evidence.sequential": "_evidence.bounded_mean",
    "_evidence.worst": "_evidence.several_means",
    "_fit.boosters": "_fit.sklearn_learner",
    "_fit.regression": "_fit.holdout",
    "_guards.foreign_state": "_guards.changed_model",
    "_guards.moments": "_guards.overlap",
    "_guards.near_copies": "_guards.overlap",
    "_guards.positions": "_guards.overlap",
    "_guards.row_memory": "_guards.seen_rows",
    "_guards.same_table": "_guards.overlap",
    "_metrics.abstention": "metrics._errors",
    "_metrics.base": "metrics._base",
    "_metrics.costs": "metrics._costs",
    "_metrics.difference": "metrics._derived",
    "_metrics.errors": "metrics._errors",
    "_metrics.one_class": "metrics._errors",
    "_metrics.regression": "metrics._regression",
    "_monitor.betting": "_certify.betting",
    "_monitor.monitor": "_certify.monitor",
    "_nn.adapter": "_nn.train.adapter",
    "_nn.blend.trees": "_nn.blend.learner",
    "_nn.encoders.pretrained": "_nn.encoder",
    "_nn.mlp": "_nn.train.mlp",
    "_nn.objectives": "_nn.train.objectives",
    "_nn.stochastic": "_nn.pacbayes.stochastic",
    "_nn.train.containers": "_nn.train.adapter",
    "_nn.train.objectives": "_nn.train.loop",
    "_nn.training": "_nn.train.loop",
    "_plots.bars": "_report.plots.bars",
    "_plots.curves": "_report.plots.curves",
    "_report.plots.bars": "plotting._displays",
    "_report.plots.curves": "plotting._displays",
    "_report.plots.evidence": "_certificate.display",
    "_report.plots.metrics": "_certificate.display",
    "_search.lookup": "_certify.lookup",
    "_search.lookup:Searched": "_certify.lookup:CountFromSearch",
    "_search.search": "_estimators.search.search",
    "_thresholds.abstention": "_estimators.thresholds.abstention",
    "_thresholds.binary": "_estimators.thresholds.binary",
    "_thresholds.scores": "_estimators.thresholds.scores",
    "metrics._abstention": "metrics._errors",
    "metrics._difference": "metrics._derived",
    "metrics._one_class": "metrics._errors",
    "metrics._prevalence": "metrics._derived",
    "metrics._subgroups": "metrics._derived",
}


def current_name(module: str, name: str) -> tuple[str, str]:
    """The module and the name of what a file has stored under these."""
    parts = module.removeprefix(f"{PACKAGE}.").split(".")
    if moved := MOVED.get(f"{'.'.join(parts)}:{name}"):
        new_module, _, new_name = moved.partition(":")
        return current_name(f"{PACKAGE}.{new_module}", new_name or name)
    for n in range(len(parts), 0, -1):
        if moved := MOVED.get(".".join(parts[:n])):
            return current_name(".".join([PACKAGE, moved, *parts[n:]]), name)
    return module, name


class _Forwarding(Loader):
    """Loads a module, or an empty one in place of one that is gone, and forwards moved names."""

    def __init__(self, loader: Loader | None) -> None:
        self.loader = loader

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            new_module, new_name = current_name(module.__name__, name)
            if name.startswith("__") or (new_module, new_name) == (module.__name__, name):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return getattr(import_module(new_module), new_name)

        vars(module).setdefault("__path__", [])  # a folder may have stood here
        if self.loader is not None:
            module.__loader__ = self.loader
            if module.__spec__:
                module.__spec__.loader = self.loader
            self.loader.exec_module(module)
        vars(module)["__getattr__"] = find


class _FormerModules(MetaPathFinder):
    """Lets pickle import each module in `MOVED`, and find its classes where they are now."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, inner = name.partition(".")
        if package != PACKAGE or not inner:
            return None
        olds = [f"{old.partition(':')[0]}." for old in MOVED]
        spec = PathFinder.find_spec(name, path)
        if spec and spec.loader:
            was_folder = not spec.submodule_search_locations and any(
                old.startswith(f"{inner}.") for old in olds
            )
            if f"{inner}." not in olds and not was_folder:
                return None
            spec.loader = _Forwarding(spec.loader)
            return spec
        was_ours = any(old.startswith(f"{inner}.") or inner.startswith(old) for old in olds)
        return ModuleSpec(name, _Forwarding(None)) if was_ours else None


sys.meta_path.insert(0, _FormerModules())
