"""Reading the values for a trace, as people type them and as spreadsheets save them.

Nothing here drops a value on a guess. Where a list can be read in several ways, the officer is asked a `Question`.
`plan.make_plan` puts it all together.
"""
