#!/usr/bin/env python3
"""Watch a network play: NETWORK [ROM]. Takes the flags of `deep-q-rl watch`."""

import sys

from deep_q_rl.cli import main

if __name__ == "__main__":
    sys.exit(main(["watch", *sys.argv[1:]]))
