"""What only a worker runs. `turn.py` is the way in for a run's task, and `apps.launcher.duties` for the rest."""
