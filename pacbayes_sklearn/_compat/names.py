"""The one table from the names in stored files to where those classes are now.

Pickles and skops files name a class by its module. To move or rename one that users may have
stored, list its old name here. The tests of stored files fail until it is there.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from .._version import PACKAGE

# From a folder, a module or one "module:name" to all those that it has replaced. The most specific
# entry applies. Entries chain, so a class that moves again needs only one more.
_REPLACES = {
    "_certificate.display": "_drawing.evidence _drawing.metrics _report.plots.evidence "
    "_report.plots.metrics",
    "_certify": "_monitor _search",
    "_certify.functions": "_claims.difference _claims.metrics _core.unseen",
    "_certify.requirements.verdict:RequirementResult": "_certify.requirements.line:Line",
    "_compat.certificates": "_certificate.caveats",
    "_compat.models:CountFromSearch": "_certify.lookup:CountFromSearch _search.lookup:Searched",
    "_data.documents": "_data.free_text",
    "_data.encoder": "_data.native_categories _data.scaling",
    "_data.preprocessing": "_data.column_merge",
    "_data.tables": "_data.levels",
    "_estimators.any_classifier": "_estimators.abstaining _estimators.regressor "
    "_estimators.threshold",
    "_estimators.networks": "_estimators.erm _estimators.mlp _estimators.recursive",
    "_estimators.search": "_estimators.search.search _search.search",
    "_estimators.thresholds": "_thresholds",
    "_evidence": "_certificate.proofs",
    "_evidence.base": "_certificate.evidence _evidence.holdout",
    "_evidence.bounded_mean": "_evidence.sequential",
    "_evidence.chosen": "_evidence.chosen_by_group",
    "_evidence.frozen": "_certificate.frozen",
    "_evidence.pac_bayes": "_evidence.recursive",
    "_evidence.pac_bayes:Stage": "_certificate.core:Stage",
    "_evidence.ranking": "_evidence.quantile",
    "_evidence.several_means": "_evidence.class_average _evidence.worst",
    "_fit.holdout": "_core.regression _estimators.fitting.regression",
    "_fit.sklearn_learner": "_core.stock _estimators.fitting.sklearn_learner",
    "_fit.thresholds": "_estimators.thresholds.abstention _estimators.thresholds.binary "
    "_estimators.thresholds.scores",
    "_guards.changed_columns": "_data.profile",
    "_guards.changed_model": "_guards.foreign_state",
    "_guards.overlap": "_data.moments _data.near_copies _data.positions _data.same_table "
    "_guards.moments _guards.near_copies _guards.positions _guards.same_table",
    "_guards.seen_rows": "_core.overlap _data.row_memory _guards.row_memory",
    "_nn.blend.learner": "_nn.blend.trees",
    "_nn.encoder": "_nn.encoders.pretrained",
    "_nn.pacbayes.stochastic": "_nn.stochastic",
    "_nn.train.adapter": "_nn.adapter _nn.train.containers",
    "_nn.train.loop": "_nn.objectives _nn.train.objectives _nn.training",
    "_nn.train.mlp": "_nn.mlp",
    "metrics._base": "_metrics.base",
    "metrics._costs": "_metrics.costs",
    "metrics._derived": "_metrics.difference metrics._difference metrics._prevalence "
    "metrics._subgroups",
    "metrics._errors": "_metrics.abstention _metrics.errors _metrics.one_class "
    "metrics._abstention metrics._one_class",
    "metrics._regression": "_metrics.regression",
    "metrics._spellings": "_data.spellings",
    "plotting": "_plots.bars _plots.curves _report.plots.bars _report.plots.curves",
}
MOVED = {old: new for new, olds in _REPLACES.items() for old in olds.split()}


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
