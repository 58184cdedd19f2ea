"""Sources: where steps come from. `envs` reads simulators, and `games` reads PettingZoo."""
