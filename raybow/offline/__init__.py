"""Learning from logs: reading and writing them, and estimating a policy from them."""
