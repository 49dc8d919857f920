"""`deeptof predict` as a script."""

import sys

from deeptof.cli.main import run

if __name__ == "__main__":
    sys.exit(run(["predict", *sys.argv[1:]]))
