"""Verdicts and metrics, on scores whose expected values can be computed by hand."""

import subprocess
import sys

import numpy as np
import pytest

from deep_q_rl.analysis.report import across_games, claims, tables
from deep_q_rl.analysis.report.claims import AGREES, AGREES_IN_PART, DISAGREES, UNDECIDED
from deep_q_rl.analysis.report.differences import diff_settings
from deep_q_rl.analysis.report.plateau import find_plateau_step
from deep_q_rl.analysis.run_metrics import Curve
from deep_q_rl.analysis.seed_groups import group_seeds
from deep_q_rl.config import resolve_settings
from deep_q_rl.envs.roms import list_rom_ids
from deep_q_rl.reference.human import BASELINES, compute_human_normalized_score
from deep_q_rl.reference.published import get_published_scores
from deep_q_rl.utils.formatting import MISSING_VALUE

from helpers.report import (
    read_groups_from,
    read_run_metrics_from,
    write_2015_run,
    write_continuation,
    write_run,
)

TIE, LEAD, STABILITY = claims.CLAIMS


def evaluate_on_scores(claim, directory, **curves_by_network):
    for network, score_curves in curves_by_network.items():
        for seed, scores in enumerate(score_curves):
            write_run(
                directory / f"{network}{seed}", scores, rom=claim.rom, network=network, seed=seed
            )
    return claims.evaluate_claim(claim, group_seeds(read_run_metrics_from(directory)))


def make_curves(*scores, epochs=6):
    """Return one constant score curve per seed."""
    return [[score] * epochs for score in scores]


@pytest.mark.parametrize(
    ("claim", "dqn", "recurrent", "dueling", "expected"),
    [
        (TIE, make_curves(81), make_curves(90), make_curves(100), AGREES),
        (TIE, make_curves(79), make_curves(90), make_curves(100), DISAGREES),
        (TIE, make_curves(100, epochs=4), make_curves(100), make_curves(100), AGREES_IN_PART),
        (TIE, make_curves(100), [], make_curves(100), AGREES_IN_PART),
        (TIE, make_curves(60, 110), make_curves(100), make_curves(100), AGREES_IN_PART),
        (TIE, make_curves(60, 110), [], make_curves(100), UNDECIDED),
        (LEAD, make_curves(100), make_curves(50), make_curves(111), AGREES),
        (LEAD, make_curves(50), make_curves(100), make_curves(109), DISAGREES),
        (LEAD, [[100] * 6 + [900] * 6], make_curves(50), make_curves(200), AGREES),
        (LEAD, make_curves(100), make_curves(50), [*make_curves(200), [1]], AGREES),
        (LEAD, make_curves(90, 100, 110), make_curves(50), make_curves(190, 200, 210), AGREES),
        (LEAD, make_curves(90, 100, 110), [], make_curves(100, 200, 300), UNDECIDED),
        (LEAD, make_curves(100), make_curves(50), make_curves(0, *[200] * 14, 201), AGREES),
        (LEAD, make_curves(200), make_curves(50, epochs=1), make_curves(100), DISAGREES),
        (LEAD, make_curves(50), make_curves(50, epochs=1), make_curves(100), AGREES_IN_PART),
        (LEAD, [[100] * 6 + [900] * 6], make_curves(50), make_curves(200, epochs=12), DISAGREES),
        (LEAD, [[100] * 6 + [900] * 6, [100] * 5], [], make_curves(200, epochs=12), DISAGREES),
        (STABILITY, [[5, 1, 5, 1, 5]], make_curves(5), [[1]], AGREES),
        (STABILITY, [[5, 1, 5, 1, 5]], [[1, 10, 100, 1000, 9000]], [], AGREES),
        (STABILITY, make_curves(5), [[5, 1, 5, 1, 5]], [], DISAGREES),
        (STABILITY, make_curves(0), make_curves(0), [], DISAGREES),
    ],
)
def test_verdict_follows_claim_criterion(tmp_path, claim, dqn, recurrent, dueling, expected):
    result = evaluate_on_scores(claim, tmp_path, dqn=dqn, recurrent=recurrent, dueling=dueling)
    assert result.verdict == expected


def test_reference_logs_support_seaquest_claims_and_leave_tie_undecided():
    results = [
        claims.evaluate_claim(claim, claims.build_reference_groups()) for claim in claims.CLAIMS
    ]
    assert [result.verdict for result in results] == [UNDECIDED, AGREES, AGREES]
    final_score = np.mean([4660.7, 4806.2, 5638.4, 5174.1])
    assert results[1].pairs[0].samples["dueling"].values == pytest.approx([final_score])


def test_registering_a_network_changes_no_claim_or_coverage_row():
    # A fresh interpreter, because CLAIMS is built on import.
    script = """
from deep_q_rl.networks.registry import NETWORKS
NETWORKS["noisy"] = NETWORKS["dqn"]
from deep_q_rl.analysis.report import claims, tables
print(claims.CLAIMS[0].networks, [row[0] for row in tables.build_coverage_table([]).rows])
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == "['dqn', 'recurrent', 'dueling'] ['DQN', 'Recurrent', 'Dueling']"


def test_mean_score_drop_ignores_evaluations_between_report_epochs():
    steps = np.arange(1, 7) * 500_000
    scores = Curve(steps, np.array([0, 40, 0, 10, 0, 10]))
    assert claims.compute_mean_score_drop(scores, 3e6) == pytest.approx(100 * (30 / 2) / 20)


def test_differing_trunks_warn_and_shared_trunk_is_preferred(tmp_path):
    result = evaluate_on_scores(STABILITY, tmp_path, dqn=make_curves(5), recurrent=make_curves(5))
    assert "DQN, nips trunk; Recurrent, nature trunk" in result.warnings[0]

    write_run(tmp_path / "nature", [5] * 6, rom="seaquest", trunk="nature", test_length=100)
    result = evaluate_on_scores(STABILITY, tmp_path)
    assert result.pairs[0].samples["dqn"].seeds[0].name == "nature"
    assert "does not state how its recurrent network was trained" in result.warnings[0]
    assert result.warnings[1] == (
        "The DQN and Recurrent runs also differ in --initialiser, --batch-size, --update-rule, "
        "--learning-rate, --rms-decay, --rms-epsilon, --update-frequency, so they do not compare "
        "the architectures alone."
    )


def test_each_pair_is_compared_as_far_as_both_networks_reached(tmp_path):
    dueling = [
        *make_curves(200, epochs=12),
        *make_curves(220, epochs=11),
        *make_curves(0, epochs=6),
    ]
    result = evaluate_on_scores(
        LEAD, tmp_path, dqn=make_curves(100, epochs=20), recurrent=[[7, 7]], dueling=dueling
    )
    assert [pair.verdict for pair in result.pairs] == [AGREES, UNDECIDED]
    assert [row[1:] for row in tables.build_evidence_table(LEAD, result).rows] == [
        ["11,000,000", "DQN, nips trunk", "100.0", "0"],
        ["11,000,000", "Dueling, nature trunk", "210.0 (200.0 to 220.0)", "0, 1"],
        ["2,000,000", "Recurrent, nature trunk", "7.0", "0"],
        ["2,000,000", "Dueling, nature trunk", "140.0 (0.0 to 220.0)", "0, 1, 2"],
    ]
    assert any("omits 1 of the 3 Dueling seeds" in warning for warning in result.warnings)


def test_copies_of_a_seed_are_one_sample(tmp_path):
    for name in "copy1", "copy2":
        write_run(tmp_path / name, [5] * 6, rom="seaquest", seed=0)
    result = evaluate_on_scores(STABILITY, tmp_path, dqn=make_curves(5), recurrent=make_curves(5))
    assert result.pairs[0].samples["dqn"].values == [0]


def test_continuation_is_eligible_only_with_its_source(tmp_path):
    write_continuation(tmp_path / "b", [9, 1, 9], tmp_path / "a", 3_000_000, rom="seaquest")
    assert evaluate_on_scores(STABILITY, tmp_path, recurrent=make_curves(5)).verdict == UNDECIDED
    write_run(tmp_path / "a", [1, 2, 3], rom="seaquest")
    result = evaluate_on_scores(STABILITY, tmp_path)
    assert (result.verdict, result.pairs[0].max_step) == (AGREES, 6_000_000)
    assert any("a + b continued" in text and "3,000,000" in text for text in result.warnings)


def test_runs_with_dqn_extensions_are_excluded(tmp_path):
    write_run(tmp_path / "fast", [100] * 6, network="dueling", n_step=3)
    assert evaluate_on_scores(TIE, tmp_path, dqn=make_curves(100)).verdict == UNDECIDED


def test_pretrained_runs_and_unknown_epoch_lengths_are_excluded(tmp_path):
    write_2015_run(tmp_path / "seaquest_old")
    write_run(tmp_path / "pretrained", [9] * 6, rom="seaquest", nn_file="weights.npz")
    groups = group_seeds(read_run_metrics_from(tmp_path, network=["recurrent"]))
    assert claims.evaluate_claim(STABILITY, groups).pairs[0].samples == {}


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([0, 50, 100, 100, 100, 100, 100, 100, 100], 5),
        ([0, 100, 100, 100, 100, 100, 100, 0, 100], 4),
        (range(30), "still improving"),
        ([5, 4, 3, 3, 3, 3], "no improvement"),
        ([0, 9, 9, 9, 9], "too few evaluations"),
    ],
)
def test_find_plateau_step(scores, expected):
    assert find_plateau_step(Curve(np.arange(1, len(scores) + 1), np.array(scores))) == expected


def test_metrics_table_values(tmp_path):
    write_run(tmp_path / "breakout", [0, 30, 61, 61, 61, 61, 70, 61, 61])
    write_run(tmp_path / "tennis", [-20], rom="tennis")
    breakout, tennis = tables.build_metrics_table(read_groups_from(tmp_path)).rows
    # Humans score 30.5 and a random policy 1.7. Student's t for two games is 12.7.
    assert breakout[2:7] == ["9,000,000", "61.0 ± 12.7", "70.0", "200.0%", "205.9%"]
    assert breakout[7:] == ["90 min", "50 min, 5,000,000 steps"]
    assert tennis[5:7] == [MISSING_VALUE, "24.5%"]


def test_score_table_aligns_steps_and_marks_interpolation(tmp_path):
    runs = read_run_metrics_from(write_run(tmp_path / "run", [10, 20, 40], steps_per_epoch=400_000))
    table = tables.build_score_table("breakout", group_seeds(runs))
    rows = {step: cells for step, *cells in table.rows}
    assert table.header[1:] == ["Ours: DQN, nips trunk", "The report's DQN"]
    assert rows["1,000,000"] == ["≈ 30.0", "40.0"]
    assert rows["1,200,000"] == ["40.0", MISSING_VALUE]
    assert rows["9,000,000"] == [MISSING_VALUE, "45.5"]


def test_short_seed_does_not_shorten_score_table(tmp_path):
    write_run(tmp_path / "false_start", [10], seed=1, epochs=1)
    write_run(tmp_path / "long", [20] * 30, seed=2)
    rows = tables.build_score_table("breakout", read_groups_from(tmp_path)).rows
    assert rows[0][:2] == ["1,000,000", "15.0 (10.0 to 20.0; 2 seeds)"]
    assert rows[-1][:2] == ["30,000,000", "20.0 (1 seed)"]


def test_across_games_table_has_interquartile_mean_of_normalized_scores(tmp_path):
    # Normalized scores of 0 and 1 on Breakout, and 1 and 3 on Pong. The false start is omitted.
    for rom, scores in ("breakout", [1.7, 30.5]), ("pong", [14.6, 85.2]):
        for seed, score in enumerate(scores):
            write_run(tmp_path / f"{rom}{seed}", [score] * 3, rom=rom, seed=seed)
    write_run(tmp_path / "false_start", [0], seed=9)
    write_run(tmp_path / "one_game", [5], discount=0.9)
    (row,) = across_games.build_table(read_groups_from(tmp_path)).rows
    # A stratified resample is {0, 0, 1, 1} or {1, 1, 3, 3} with probability 1/16 each.
    assert row[1:] == ["Breakout (2), Pong (2)", "3,000,000", "100.0%", "50.0% to 200.0%"]


def test_recurrent_training_settings_are_not_attributed_to_report():
    settings = resolve_settings(network="recurrent", batch_size=32, discount=0.9)
    rows = {flag: tuple(values) for flag, *values in diff_settings(settings)}
    assert rows.pop("--discount") == ("0.9", "0.99")
    assert rows["--batch-size"] == ("32", "not stated")
    assert rows["--update-rule"] == ("adam", "not stated")
    assert rows["--sequence-length"] == ("10", "not stated")
    assert {report_value for _, report_value in rows.values()} == {"not stated"}


def test_settings_are_compared_with_report_preset_of_same_network():
    assert diff_settings(resolve_settings(rom="pong", network="dueling", seed=1)) == []
    assert diff_settings(
        resolve_settings(trunk="nature", nn_file="/home/me/start.npz", epochs=2)
    ) == [
        ("--trunk", "nature", "nips"),
        ("--nn-file", "start.npz", "none"),
        ("--epochs", "2", "30"),
    ]


def test_published_scores_and_baselines():
    assert len(BASELINES) == 57
    assert set(BASELINES) <= set(list_rom_ids())
    assert compute_human_normalized_score("pong", 14.6) == (1, 1)
    assert compute_human_normalized_score("pong", -20.7).normalized == 0
    assert compute_human_normalized_score("tetris", 1) is None
    assert all(get_published_scores(rom) for rom in BASELINES)
    nature_scores = [
        score for method, score in get_published_scores("breakout") if "2015" in method.source
    ]
    assert nature_scores == [401.2]
