"""Corrects the reward of the frame in which a game's score counter wraps around.

ALE's reward is the change in a counter that it reads from RAM, so a wrap is a reward of about minus
the counter's modulus. The moduli follow from the digits that each game's `step` method reads, in
ale-py 0.12.1's src/ale/games/supported. These games are not listed:

- asteroids, galaxian and space_invaders, whose wraps ALE corrects;
- centipede, crazy_climber, darkchambers and tetris, whose rewards ALE keeps non-negative;
- those whose rules bound the score below the modulus, such as breakout, pitfall, pong and skiing.
"""

_ROM_IDS_BY_MODULUS = {
    256: "entombed",
    10_000: "frogger keystone_kapers king_kong tutankham",
    100_000: "carnival mr_do turmoil",
    # ALE subtracts 800,000 from a counter that reads 800,000 or more, and it wraps at 1,000,000.
    200_000: "wizard_of_wor",
    1_000_000: """
        air_raid alien amidar assault asterix atlantis2 bank_heist battle_zone beam_rider berzerk
        chopper_command crossbow defender demon_attack donkey_kong elevator_action et frostbite
        gopher gravitar hero jamesbond journey_escape kaboom kangaroo klax koolaid krull
        kung_fu_master laser_gates lost_luggage mario_bros montezuma_revenge ms_pacman
        name_this_game pacman phoenix pooyan qbert riverraid road_runner seaquest sir_lancelot
        star_gunner time_pilot trondead up_n_down venture video_pinball yars_revenge zaxxon
    """,
    10_000_000: "solaris",
    100_000_000: "atlantis",
}
SCORE_MODULI = {
    rom_id: modulus
    for modulus, rom_ids in _ROM_IDS_BY_MODULUS.items()
    for rom_id in rom_ids.split()
}


def unwrap_reward(rom_id: str, reward: int) -> int:
    """Return one frame's `reward` without the effect of a wrap.

    A decrease of more than half the game's modulus is a wrap. A smaller one is a true penalty.
    """
    modulus = SCORE_MODULI.get(rom_id)
    return reward % modulus if modulus and reward < -modulus // 2 else reward
