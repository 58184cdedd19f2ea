"""Environments: from the name that a user gives to a batch that an actor steps."""
