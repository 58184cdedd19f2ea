"""Runs the roles: on Ray, or in turn in one process."""
