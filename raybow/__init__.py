"""Distributed Rainbow on Ray."""
