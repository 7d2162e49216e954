"""Reading the text out of files of many formats, for a trace.

Whoever made a file may be hostile, so the readers run only in a sandbox, which has nothing of the server's.
"""
