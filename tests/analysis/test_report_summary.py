"""The page's first screen, the README's copy of it, and the checks beside the report's claims."""

import runpy

import numpy as np
import pandas as pd
import pytest

from deep_q_rl.analysis.report import authors_logs, flicker_claim, prioritized, summary
from deep_q_rl.analysis.report.claims import AGREES, AGREES_IN_PART, DISAGREES, UNDECIDED
from deep_q_rl.analysis.report.document import ClaimList, ClaimSummary

from helpers.paths import ROOT_DIR
from helpers.report import make_flicker_series, read_groups_from, read_run_metrics_from, write_run

RANDOM_SCORE = 68.4  # On Seaquest.


def make_series(network, retained_fraction, **overrides):
    """Return a series that is 1,000 above a random policy at flicker 0."""
    scores = RANDOM_SCORE + 1000 * np.array([1, *[retained_fraction] * 9])
    return make_flicker_series(network, scores, **{"half_width": 60} | overrides)


def test_readme_claims_match_results():
    build_readme = runpy.run_path(str(ROOT_DIR / "docs" / "update_readme.py"))["build_readme"]
    readme = (ROOT_DIR / "README.md").read_text("utf-8")
    assert readme == build_readme(), "README.md is out of date: run python docs/update_readme.py"


def test_summary_shows_the_pair_that_decides_each_claim(tmp_path):
    for rom, network, scores in [
        ("breakout", "dqn", [200] * 11),
        ("breakout", "dueling", [210] * 6),
        ("breakout", "recurrent", [170] * 6),
        ("seaquest", "dqn", [1000, 500] * 6),
        ("seaquest", "dueling", [3000] * 12),
        ("seaquest", "recurrent", [100] * 3),
    ]:
        write_run(tmp_path / f"{rom}_{network}", scores, rom=rom, network=network, seed=1)
    write_run(tmp_path / "short_seed", [1] * 13, network="dueling", steps_per_epoch=250_000)
    tie, lead, stability, _ = summary.build_claim_list(read_groups_from(tmp_path), []).claims
    assert (tie.verdict, lead.verdict, stability.verdict) == (AGREES, AGREES_IN_PART, UNDECIDED)
    assert tie.evidence == "Final score at 6M steps: Dueling 210, Recurrent 170."
    assert lead.evidence == (
        "Final score at 12M steps: Dueling 3,000, DQN 750. Undecided: Recurrent and Dueling."
    )
    assert stability.evidence == (
        "Mean score drop at 3M steps: DQN 30.0%, Recurrent 0.0%. A verdict needs 5M."
    )


@pytest.mark.parametrize(
    ("verdicts", "expected"),
    [
        ([AGREES, AGREES, AGREES, UNDECIDED], True),
        ([AGREES, AGREES, AGREES, DISAGREES], False),
        ([AGREES, AGREES_IN_PART, AGREES, AGREES], False),
    ],
)
def test_title_says_reproduced_only_if_the_claims_agree(verdicts, expected):
    claim_list = ClaimList([ClaimSummary("", verdict, "") for verdict in verdicts])
    assert ("reproduced" in summary.format_title(claim_list)) == expected


def test_retained_score_interval_matches_simulation():
    series = make_series("dqn", 0.4)
    score = flicker_claim.compute_retained_score(series)
    gains = np.random.default_rng(0).normal([1000, *[400] * 9], 60 / 1.96, (20_000, 10))
    expected_half_width = 1.96 * np.std(gains[:, 1:].mean(axis=1) / gains[:, 0])
    assert score.fraction == pytest.approx(0.4)
    assert score.half_width == pytest.approx(expected_half_width, rel=0.03)


@pytest.mark.parametrize(
    ("other_series", "expected"),
    [
        ([], UNDECIDED),
        ([make_series("recurrent", 0.5)], AGREES),
        ([make_series("recurrent", 0.3)], DISAGREES),
        ([make_series("recurrent", 0.42)], UNDECIDED),
        ([make_series("recurrent", 0.9)[:-1]], UNDECIDED),
        ([make_series("recurrent", 0.9, rom="breakout")], UNDECIDED),
        ([make_series("recurrent", 0.9, uses_extensions=1)], UNDECIDED),
        ([make_series("recurrent", 0.9, training_steps=10**6)], UNDECIDED),
        ([make_flicker_series("recurrent", [69] + [500] * 9)], UNDECIDED),
        (
            [make_series("recurrent", 0.1, training_steps=10**7), make_series("recurrent", 0.9)],
            DISAGREES,
        ),
    ],
)
def test_flicker_verdict_follows_criterion(other_series, expected):
    assert (
        flicker_claim.summarize_claim([make_series("dqn", 0.4), *other_series]).verdict == expected
    )


def test_flicker_summary_states_training_steps():
    all_series = [make_series("dqn", 0.4), make_series("recurrent", 0.5, training_steps=1_060_000)]
    assert flicker_claim.summarize_claim(all_series).evidence == (
        "Retained score on Seaquest: Recurrent 50% (1.06M steps), DQN 40% (6M steps). "
        "A verdict needs 5M."
    )


def test_steps_per_life_match_the_lives_in_learning_csv():
    run_dir = ROOT_DIR / "results" / "breakout_dueling"
    (run,) = read_run_metrics_from(run_dir)
    epsilons = pd.read_csv(run_dir / "learning.csv").epsilon
    end_steps = 50_000 + (0.9 - epsilons[epsilons > 0.1]) / 8e-7
    life_counts, edges = np.histogram(end_steps, np.linspace(50_000, 1_050_000, 11))
    np.testing.assert_array_equal(run.steps_per_life.x, edges[:-1] + 50_000)
    np.testing.assert_allclose(run.steps_per_life.y, 100_000 / life_counts, rtol=0.01)


def test_epoch_table_reads_our_curve_at_each_epoch_length(tmp_path):
    (group,) = read_groups_from(write_run(tmp_path / "run", [10, 20, 30]))
    assert authors_logs.build_epoch_table(group).rows == [
        ["1", "40.0", "10.0", "≈ 15.0", "20.0"],
        ["2", "158.1", "20.0", "30.0", "\N{EN DASH}"],
    ]


def test_prioritized_replay_is_compared_over_common_steps(tmp_path):
    write_run(tmp_path / "prioritized", [1, 2, 3, 4, 50, 60], rom="seaquest", prioritized=True)
    write_run(tmp_path / "double", [9] * 12, rom="seaquest", prioritized=True, double=True)
    write_run(tmp_path / "dqn", [1, 2, 7], rom="seaquest")
    write_run(tmp_path / "dueling", range(100, 1300, 100), rom="seaquest", network="dueling")
    assert [row[1:] for row in prioritized.build_table(read_groups_from(tmp_path)).rows] == [
        ["3,000,000", "3.0 (1 seed)", "7.0 (1 seed)"],
        ["6,000,000", "55.0 (1 seed)", "550.0 (1 seed)"],
    ]
