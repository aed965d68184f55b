"""What a comparison's supervised baseline is given."""

from unittest.mock import Mock

import pytest

from fewslide.evidence.budget import matched_budget


@pytest.mark.parametrize(("rival", "share"), [("auto", 0), ("swarm", 0), ("pseudo-label", None)])
def test_the_baseline_learns_from_the_validation_cases_if_its_rival_does(rival, share):
    settings = Mock(minutes=None, training=Mock(chooses_checkpoint=False))
    usual = Mock(seconds=1, runs=[{"steps": 10}])
    changes = matched_budget(settings, {Mock(overrides={"method": rival}): Mock(seconds=3)}, lambda _: usual)
    assert (changes.get("validation_share"), changes["training.steps"]) == (share, 30)


def test_a_time_budget_sets_the_baselines_steps_itself():
    settings, trial_with = Mock(minutes=5, training=Mock(chooses_checkpoint=False)), Mock()
    rivals = {Mock(overrides={"method": "auto"}): Mock(seconds=3)}
    assert matched_budget(settings, rivals, trial_with) == {"validation_share": 0} and not trial_with.called
