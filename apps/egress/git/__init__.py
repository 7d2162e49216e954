"""Examining what a push would do, with git's own program in a repository of Sandgate's own."""
