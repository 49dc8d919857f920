"""`deeptof train` as a script."""

import sys

from deeptof.cli.main import run

if __name__ == "__main__":
    sys.exit(run(["train", *sys.argv[1:]]))
