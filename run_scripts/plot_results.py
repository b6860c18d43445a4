#!/usr/bin/env python3
"""Plot score and mean Q against epoch. Takes the arguments of `deep-q-rl plot-results`."""

import sys

from deep_q_rl.cli import main

if __name__ == "__main__":
    sys.exit(main(["plot-results", *sys.argv[1:]]))
