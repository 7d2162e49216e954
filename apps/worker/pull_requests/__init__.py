"""Making the commit of a pull request from a workspace, and sending it to its forge once it is approved."""
