"""Everything that hands out stored data: a run's files and output, uploads, and the audit log.

It is gathered here so that artifact review and auditing apply in the same way to the pages and to both APIs.
"""
