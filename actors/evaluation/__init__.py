"""Evaluation: scores policies on whole episodes, and says what the scores prove."""
