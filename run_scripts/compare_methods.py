#!/usr/bin/env python3
"""Train DQN, A3C, PPO and the fast preset for equal wall time. This is `deep-q-rl compare`."""

import sys

from deep_q_rl.cli import main

if __name__ == "__main__":
    sys.exit(main(["compare", *sys.argv[1:]]))
