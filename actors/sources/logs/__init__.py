"""A log of decisions as a source."""
