"""Pull requests: connecting a forge, asking for one, and its row. `apps.worker.pull_requests` makes and sends them."""
