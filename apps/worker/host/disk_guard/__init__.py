"""Keeping runs from filling the disk that Postgres and the worker also need. Start reading at `guard.py`."""
