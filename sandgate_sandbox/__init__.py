"""The code that starts sandboxes and runs inside them: the supervisor, the bubblewrap launcher and the remote agent.

It runs on a sandbox's own Python, so it may use only the standard library, and only what Python 3.9 has.
"""
