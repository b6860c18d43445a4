import numpy as np
import pytest

from deep_q_rl.cli import main
from deep_q_rl.diagnostics.parity import check


@pytest.mark.parametrize(
    "case", check.load_cases(), ids=lambda case: f"{case['network']}-{case['trunk']}"
)
def test_learner_matches_reference_values(case, backend):
    errors = check.compute_relative_errors(case, backend)
    assert errors.keys() == {"q_before", "losses", "q_after", "change_norms"}
    assert np.max(list(errors.values())) < 1e-4, errors


def test_parity_command_fails_only_when_error_exceeds_tolerance(monkeypatch, capsys):
    case = check.load_cases()[0]
    monkeypatch.setattr(check, "load_cases", lambda: [case])
    assert main(["parity", "--device", "cpu"]) == 0
    case["losses"][0] *= 1.01
    assert main(["parity", "--device", "cpu"]) == 1
    assert "differs from the reference values" in capsys.readouterr().err
