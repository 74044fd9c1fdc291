"""Every schedule that these tests trace must be proved, with no domain guessed."""

import pytest

from warploom.experimental import task_scheduling as ts


@pytest.fixture(autouse=True)
def _schedules_are_proved(monkeypatch):
    def run(manager, run=ts.TaskManager.run):
        assert manager.is_proved
        run(manager)

    monkeypatch.setattr(ts.TaskManager, "run", run)
