"""Simulators that call in over HTTP: for a stored policy's actions, or to train one."""
