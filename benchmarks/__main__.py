from argparse import ArgumentParser
from pathlib import Path

from benchmarks import (
    analysis,
    awkward,
    chunks,
    everyday,
    family,
    kernels,
    linear,
    memory,
    narrow,
    own_models,
    raw,
    scaling,
    small_fits,
    tables,
    verifying,
)
from benchmarks.stress.run import stress, stress_family, stress_models

ON_FILES = [
    linear.certify,
    linear.general,
    linear.tall,
    linear.squared,
    linear.wide,
    kernels.rbf,
    kernels.grid,
    kernels.skin,
    narrow.narrow,
    narrow.all_of_covtype,
    small_fits.small,
    everyday.against_rest,
    everyday.serving,
    everyday.tuning,
    awkward.awkward,
    family.regression,
    family.linear_svr,
    family.rbf_family,
    family.tall_l1,
    family.wide_l1,
    own_models.own_models,
    analysis.paths,
    analysis.loo,
    analysis.sets,
    analysis.bounds,
    raw.alone,
    raw.duals,
    verifying.verify,
]
ON_THEIR_OWN = [
    kernels.many_free,
    memory.kernel_memory,
    kernels.definiteness,
    own_models.styles,
    scaling.dense,
    scaling.growth,
    scaling.startup,
    tables.tables,
    verifying.verify_memory,
    chunks.memmap,
    chunks.dask,
    chunks.dask_kernel,
    stress,
    stress_family,
    stress_models,
]


def main() -> None:
    by_name = {benchmark.__name__: benchmark for benchmark in ON_FILES + ON_THEIR_OWN}
    parser = ArgumentParser(prog="python -m benchmarks", description="Prints the tables of docs/benchmarks.md.")
    parser.add_argument("folder", type=Path, help="a folder of LIBSVM files, each NAME.svm.gz")
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=f"of {', '.join(by_name)} (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(by_name):
        parser.error(f"unknown benchmarks: {', '.join(unknown)}")
    for benchmark in map(by_name.get, arguments.names or by_name):
        print(f"## {benchmark.__name__}: {benchmark.__doc__}\n", flush=True)
        benchmark(arguments.folder) if benchmark in ON_FILES else benchmark()


if __name__ == "__main__":
    main()
