"""Exploration: policies that wrap the network, and make some of its moves for it."""
