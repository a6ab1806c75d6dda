from argparse import ArgumentParser

from benchmarks.stress.run import stress, stress_family

if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.stress", description=stress.__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds to run")
    parser.add_argument("--family", action="store_true", help="regression, ν, one-class, the ball and L1 instead")
    arguments = parser.parse_args()
    (stress_family if arguments.family else stress)(arguments.first, arguments.count)
