#!/usr/bin/env python3
"""Plot a network's first-layer filters. Takes the arguments of `deep-q-rl plot-filters`."""

import sys

from deep_q_rl.cli import main

if __name__ == "__main__":
    sys.exit(main(["plot-filters", *sys.argv[1:]]))
