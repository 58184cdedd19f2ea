"""Places workers on a cluster's nodes, and sends the user's files there. It knows nothing of Ray."""
