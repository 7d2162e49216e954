"""Finding and pinning the files that a command would run.

The agent writes those files, so nothing here runs a program on them. Patterns that could backtrack over one use re2.
"""
