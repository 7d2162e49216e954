"""The remote agent: Sandgate's own program on a machine other than the worker's. It is not the AI agent.

It starts sandboxes there, and reads and writes their files. It runs in an executor, or in a hosted provider's sandbox.
"""
