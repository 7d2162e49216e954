"""The supervisor, its frames and the bubblewrap launcher. Standard library only."""
