"""The results of Dwibedi and Vemula (2016), "Playing Games with Deep Reinforcement Learning".

Scores come from the authors' logs in vvanirudh/Atari-DeepRL (commit e3ab7c6). Logs were matched to
networks by comparing them with the report's Figure 4.
"""

from typing import NamedTuple

GAMES = ("breakout", "seaquest")
NETWORKS = ("dqn", "recurrent", "dueling")
"""The networks that the report compares. Its claims cover no other network."""
STEPS_PER_EPOCH = 1_000_000
NUM_EPOCHS = 30
LIKELY_TRUNK = "nature"
"""The default of the authors' code. For DQN, their text describes the nips trunk."""


class ReportRun(NamedTuple):
    """One of the authors' logs. Figure 4 shows it up to `last_plotted_epoch`."""

    rom: str
    network: str
    last_plotted_epoch: int
    scores: dict[int, float]  # Mean evaluation score by epoch.


# fmt: off
RUNS = (
    ReportRun("breakout", "dqn", 11, {
        1: 40.0, 2: 158.1, 3: 231.2, 4: 252.9, 5: 210.7, 6: 255.0, 7: 269.8,
        8: 256.9, 9: 45.5, 10: 233.6, 11: 266.7,
    }),
    ReportRun("seaquest", "dqn", 12, {
        1: 662.5, 2: 193.7, 3: 722.8, 4: 434.7, 5: 395.5, 6: 962.8, 7: 2462.2,
        8: 3240.4, 9: 1723.4, 10: 2463.2, 11: 3394.7, 12: 4245.2, 13: 528.1, 14: 698.1,
        15: 2688.8, 16: 3671.2, 17: 1899.4,
    }),
    ReportRun("seaquest", "recurrent", 12, {
        1: 157.1, 2: 202.7, 3: 594.0, 4: 953.3, 5: 1831.0, 6: 1761.1, 7: 2391.0,
        8: 882.1, 9: 3064.2, 10: 2613.6, 11: 2595.3, 12: 3487.1, 13: 2646.5, 14: 1349.5,
        15: 2256.8, 16: 2733.5, 17: 2883.5, 18: 3226.9, 19: 3330.2,
    }),
    ReportRun("seaquest", "dueling", 13, {
        1: 369.8, 2: 731.6, 3: 2508.2, 4: 3390.8, 5: 3583.3, 6: 4208.1, 7: 4052.1,
        8: 5328.4, 10: 4660.7, 11: 4806.2, 12: 5638.4, 13: 5174.1,
    }),
)
# fmt: on
BREAKOUT_RUN = RUNS[0]

LIKELY_BREAKOUT_EPOCH_STEPS = (1_500_000, 2_000_000)
BREAKOUT_EPOCH_FINDING = (
    "The text gives 1,000,000 steps per epoch. After step 1,000,000, the authors' Breakout "
    "learning.csv has about 73,000 lives, 2.3 times the 31,480 that the lengths of its evaluation "
    "games predict for such epochs. In their six other runs, that ratio is 0.99 to 1.21, which "
    "suggests epochs up to twice as long here. Against this reading, one life ends at exactly step "
    "1,000,000, as it would at the end of an epoch. The figures keep the report's own axis, and "
    "show the longer epochs as horizontal bars."
)
RECURRENT_FINDING = (
    "The text describes an LSTM that replaces the dense layer and receives one frame per step. "
    "The epsilon column of the plotted run's learning.csv shows that it had four stacked frames. "
    "The authors' nearest code (commit 8a9db8c, eight days later) puts an LSTM after the dense "
    "layer and gives it sequences of one step, so that network has no memory. Our recurrent "
    "network follows the text, so the two red curves are probably of different architectures."
)

BREAKOUT_LIVES = 5
LIFE_BIN_STEPS = 100_000
LIFE_BIN_EDGES = range(50_000, 1_050_001, LIFE_BIN_STEPS)
"""The first million steps after learning starts, during which epsilon decays."""
# The rows of learning.csv in their run Breakout_03-14-19-52_0p00025_0p99, which has one per life,
# counted by the bin in which the life ends. Epsilon falls by 9e-7 at each step of a life but one,
# so row n, counted from 1, ends at step 50,005 + (1 - epsilon) / 9e-7 + n.
_BREAKOUT_LIFE_COUNTS = (2607, 2667, 2737, 2738, 2175, 1571, 1207, 997, 918, 854)
BREAKOUT_STEPS_PER_LIFE = {
    start_step + LIFE_BIN_STEPS // 2: LIFE_BIN_STEPS / life_count
    for start_step, life_count in zip(LIFE_BIN_EDGES[:-1], _BREAKOUT_LIFE_COUNTS, strict=True)
}
"""The mean length of a life in training, by the center of its bin."""
STEPS_PER_LIFE_METHOD = (
    "The authors' learning.csv has one row per life. While epsilon decays, over the first million "
    "steps of learning, its value gives the step at which each life ended."
)

DISCREPANCIES = (
    (
        "Length",
        "The text gives 30 epochs. Figure 4 has 11 points for Breakout and 12 for Seaquest.",
        "Breakout ends at epoch 11. On Seaquest, DQN continues to 17 and recurrent to 19.",
    ),
    (
        "Dueling epochs",
        "Figure 4 has 12 consecutive points.",
        "Epoch 9 is absent, so the last four points are epochs 10 to 13.",
    ),
    (
        "Two outliers",
        "Figure 4 has Breakout epoch 9 near 245, and recurrent epoch 8 near 2,880.",
        "They are 45.5 and 882.1. The curves here follow the logs.",
    ),
    (
        "DQN's trunk",
        "16 and 32 filters, then 256 units: the nips trunk.",
        "The default is 32, 64 and 64 filters, then 512 units: the nature trunk.",
    ),
    ("Exploration", "Epsilon starts at 0.9.", "Epsilon starts at 1.0."),
    (
        "Recurrent network",
        "An LSTM replaces the dense layer, and receives one frame per step.",
        "An LSTM follows the dense layer. The plotted run had four stacked frames, and is older "
        "than the code that gives the LSTM more than one step.",
    ),
    (
        "Color averaging",
        "Not mentioned.",
        "Probably enabled, since that was the default of their emulator, ALE 0.5.1.",
    ),
    ("Breakout", "All three networks perform alike.", "There is one Breakout run."),
)
"""Rows of (subject, the report's statement, the evidence in the authors' logs and code)."""
