"""Acting: environments, exploration, the writer of experience and the evaluator."""
