"""Central inference: one worker runs the network for the streams of all actors."""
