"""Acting: a loop steps a source with a policy, for training through an adder, or for evaluation."""
