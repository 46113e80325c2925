"""The simulations behind the published error rates run and detect their known effects."""

import subprocess
import sys

import pytest
from repo import CHECKOUT_ROOT


@pytest.mark.parametrize(
    ("script", "expected_row"),
    [
        ("simulation.py", "| Gain from 0.5 to 0.85 | 0 / 100 / 100 | 0 / 0 / 0 | 0 / 0 / 0 |"),
        ("simulation_baseline.py", "| One of 20 cases falls from 100% to 0% | 100.0% | 9.0 |"),
        ("simulation_improve.py", "| One of them lifts 0.5 to 0.85 | 100 / 100 | 100 / 100 |"),
    ],
)
def test_simulation_script_detects_known_effect(script, expected_row):
    command = [sys.executable, CHECKOUT_ROOT / "benchmarks" / script, "1"]
    assert expected_row in subprocess.run(command, capture_output=True, text=True, check=True).stdout
