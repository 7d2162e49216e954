"""What can happen to a run, with a file for each thing: start, input, a decision, the end of a turn, a stop, and so on.

This code only changes rows, so any process can run it. What must then happen to a sandbox, the run's worker does.
"""
