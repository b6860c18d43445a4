"""Human and random scores on 57 games, with no-op starts.

From Wang et al. (2016), Table 2, as transcribed in google-deepmind/dqn_zoo.
"""

from typing import NamedTuple


class Baselines(NamedTuple):
    """Mean scores of a random policy and of a human player on one game."""

    random: float
    human: float


class NormalizedScore(NamedTuple):
    """Fractions, where 1 is human level. `ratio` misleads if scores can be negative (Pong)."""

    ratio: float  # agent / human
    normalized: float  # (agent - random) / (human - random)


def compute_human_normalized_score(rom: str, score: float) -> NormalizedScore | None:
    """Normalize `score` on the ale-py ROM id `rom`. Return None if it has no baselines."""
    if rom not in BASELINES:
        return None
    random, human = BASELINES[rom]
    return NormalizedScore(score / human, (score - random) / (human - random))


BASELINES = {
    "alien": Baselines(227.8, 7127.7),
    "amidar": Baselines(5.8, 1719.5),
    "assault": Baselines(222.4, 742.0),
    "asterix": Baselines(210.0, 8503.3),
    "asteroids": Baselines(719.1, 47388.7),
    "atlantis": Baselines(12850.0, 29028.1),
    "bank_heist": Baselines(14.2, 753.1),
    "battle_zone": Baselines(2360.0, 37187.5),
    "beam_rider": Baselines(363.9, 16926.5),
    "berzerk": Baselines(123.7, 2630.4),
    "bowling": Baselines(23.1, 160.7),
    "boxing": Baselines(0.1, 12.1),
    "breakout": Baselines(1.7, 30.5),
    "centipede": Baselines(2090.9, 12017.0),
    "chopper_command": Baselines(811.0, 7387.8),
    "crazy_climber": Baselines(10780.5, 35829.4),
    "defender": Baselines(2874.5, 18688.9),
    "demon_attack": Baselines(152.1, 1971.0),
    "double_dunk": Baselines(-18.6, -16.4),
    "enduro": Baselines(0.0, 860.5),
    "fishing_derby": Baselines(-91.7, -38.7),
    "freeway": Baselines(0.0, 29.6),
    "frostbite": Baselines(65.2, 4334.7),
    "gopher": Baselines(257.6, 2412.5),
    "gravitar": Baselines(173.0, 3351.4),
    "hero": Baselines(1027.0, 30826.4),
    "ice_hockey": Baselines(-11.2, 0.9),
    "jamesbond": Baselines(29.0, 302.8),
    "kangaroo": Baselines(52.0, 3035.0),
    "krull": Baselines(1598.0, 2665.5),
    "kung_fu_master": Baselines(258.5, 22736.3),
    "montezuma_revenge": Baselines(0.0, 4753.3),
    "ms_pacman": Baselines(307.3, 6951.6),
    "name_this_game": Baselines(2292.3, 8049.0),
    "phoenix": Baselines(761.4, 7242.6),
    "pitfall": Baselines(-229.4, 6463.7),
    "pong": Baselines(-20.7, 14.6),
    "private_eye": Baselines(24.9, 69571.3),
    "qbert": Baselines(163.9, 13455.0),
    "riverraid": Baselines(1338.5, 17118.0),
    "road_runner": Baselines(11.5, 7845.0),
    "robotank": Baselines(2.2, 11.9),
    "seaquest": Baselines(68.4, 42054.7),
    "skiing": Baselines(-17098.1, -4336.9),
    "solaris": Baselines(1236.3, 12326.7),
    "space_invaders": Baselines(148.0, 1668.7),
    "star_gunner": Baselines(664.0, 10250.0),
    "surround": Baselines(-10.0, 6.5),
    "tennis": Baselines(-23.8, -8.3),
    "time_pilot": Baselines(3568.0, 5229.2),
    "tutankham": Baselines(11.4, 167.6),
    "up_n_down": Baselines(533.4, 11693.2),
    "venture": Baselines(0.0, 1187.5),
    "video_pinball": Baselines(16256.9, 17667.9),
    "wizard_of_wor": Baselines(563.5, 4756.5),
    "yars_revenge": Baselines(3092.9, 54576.9),
    "zaxxon": Baselines(32.5, 9173.3),
}
