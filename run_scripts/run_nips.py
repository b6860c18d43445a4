#!/usr/bin/env python3
"""Train with the settings of Mnih et al. (2013). Takes the flags of `deep-q-rl train`."""

import sys

from deep_q_rl.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]], preset="nips"))
