"""Print the `test` extra's requirements, each at the lowest version that pyproject.toml allows.

torch is left out, because `.ci/run` pins it to one CPU build.
"""

import tomllib
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


def at_floors(requirements: list[str]) -> Iterator[str]:
    for requirement in map(Requirement, requirements):
        if requirement.name == PROJECT["name"]:
            for extra in requirement.extras:
                yield from at_floors(PROJECT["optional-dependencies"][extra])
        elif requirement.name != "torch":
            for clause in requirement.specifier:
                if clause.operator == ">=":
                    requirement.specifier = SpecifierSet(f"=={clause.version}")
            yield str(requirement)


if __name__ == "__main__":
    tested = PROJECT["dependencies"] + PROJECT["optional-dependencies"]["test"]
    print(*sorted(set(at_floors(tested))), sep="\n")
