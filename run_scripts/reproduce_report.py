#!/usr/bin/env python3
"""Train the report's six runs and plot them. Takes the flags of `deep-q-rl sweep`."""

import sys

from deep_q_rl.cli import main

if __name__ == "__main__":
    sys.exit(
        main(
            ["sweep", *sys.argv[1:]],
            roms=["breakout", "seaquest"],
            networks=["dqn", "recurrent", "dueling"],
            trunk="nature",
            output="results/runs/reproduction",
        )
    )
