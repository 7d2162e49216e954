"""Finding and pinning the files that a command would run.

A pin is a file's path with a fingerprint of its content. An approval holds only while its pins do, so the agent can't
change a script after a reviewer has seen it. A pin's `via` says how the command leads to the file. A gap is a pin that
stands for something that could not be pinned. Start reading at `pins.py`.

The agent writes these files, so nothing here runs a program on them. Patterns that could backtrack over one use re2.
"""
