"""Run ``python -m pacbayes_sklearn --help``."""

from ._cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
