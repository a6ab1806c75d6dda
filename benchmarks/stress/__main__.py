from argparse import ArgumentParser

from benchmarks.stress.run import stress, stress_family, stress_models

if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.stress", description=stress.__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds to run")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument("--family", action="store_true", help="regression, ν, one-class, the ball and L1 instead")
    kind.add_argument("--models", action="store_true", help="random models in plain CVXPY instead")
    arguments = parser.parse_args()
    run = stress_family if arguments.family else stress_models if arguments.models else stress
    run(arguments.first, arguments.count)
