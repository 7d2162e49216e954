"""The audit log in words. Start at `rows.py`."""
