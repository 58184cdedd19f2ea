"""Games of several players: their turns, self-play, and matches."""
