"""Reads PettingZoo's games as the turns of their seats."""
