"""How tight and how fast the certificates are, at a total delta of 0.035.

    python -m examples.benchmarks peers      # beside the best of five stock models
    python -m examples.benchmarks price      # beside a model that trains on every row
    python -m examples.benchmarks awkward    # word counts, and cells that hold 999999
    python -m examples.benchmarks published  # beside the published PAC-Bayes protocol
    python -m examples.benchmarks speed      # searches, prediction, growth with the rows

An interrupted run resumes; to measure afresh, empty the results folder. The method is in
docs/benchmarks.md.
"""

from __future__ import annotations

import warnings
from itertools import product

from examples import runs
from examples.benchmarks import awkward, peers, price, published, speed
from examples.benchmarks.cases import SIZES, TABLES


def main() -> None:
    parser = runs.options(__doc__)
    parser.add_argument(
        "suite",
        nargs="?",
        default="peers",
        choices=["peers", "price", "awkward", "published", "speed"],
    )
    parser.add_argument("--tables", nargs="+", default=list(TABLES), choices=TABLES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[100, 101, 102, 103, 104])
    parser.add_argument("--no-catboost", action="store_true", help="leave out the slowest peer")
    parser.add_argument("--parts", nargs="+", default=speed.PARTS, choices=speed.PARTS)
    args = runs.begin(parser)
    warnings.simplefilter("ignore")  # vacuous bounds and unconverged peers are results here
    if args.quick:
        args.tables, args.seeds = ["breast_cancer"], args.seeds[:1]
    path = args.out / f"{args.suite}.json"
    sizes = ["full"] if args.quick else price.SIZES if args.suite == "price" else SIZES
    cases = [
        {"table": table, "size": size, "seed": seed, "device": args.device}
        for seed, table, size in product(args.seeds, args.tables, sizes)
    ]
    if args.suite == "peers":
        if not args.quick:
            peers.one_case("breast_cancer", 100, 0, args.device)  # loads every library, untimed
        # CatBoost is slow, so it gets the first two seeds.
        slow_seeds = [] if args.quick or args.no_catboost else args.seeds[:2]
        cases = [{**case, "catboost": case["seed"] in slow_seeds} for case in cases]
        print(peers.report(runs.resume(path, cases, peers.one_case)))
    elif args.suite == "price":
        print(price.report(runs.resume(path, cases, price.one_case)))
    elif args.suite == "awkward":
        names = ["breast_cancer, sentinels"] if args.quick else awkward.CASES
        cases = [{"case": name, "seed": seed} for seed, name in product(args.seeds, names)]
        print(awkward.report(runs.resume(path, cases, awkward.one_case)))
    elif args.suite == "published":
        cases = [{**case, "quick": args.quick} for case in cases]
        print(published.report(runs.resume(path, cases, published.one_case)))
    else:
        cases = speed.cases(args.tables, args.device, args.threads, args.quick)
        cases = [case for case in cases if case["part"] in args.parts]
        print(speed.report(runs.resume(path, cases, speed.one_case)))


if __name__ == "__main__":
    main()
