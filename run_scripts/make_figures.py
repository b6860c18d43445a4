#!/usr/bin/env python3
"""Build the report's figures and the comparison page. Takes the flags of `deep-q-rl report`."""

import sys

from deep_q_rl.cli import main

if __name__ == "__main__":
    sys.exit(main(["report", *sys.argv[1:]]))
