"""What runs on a machine other than the worker's: it starts sandboxes there, and reads and writes their files."""
