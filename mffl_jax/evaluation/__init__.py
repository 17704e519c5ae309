"""Scores and reports for a model on a split."""
