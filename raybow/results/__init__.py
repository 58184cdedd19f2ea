"""What a run is for: loading, scoring, filming, comparing and exporting its policy."""
