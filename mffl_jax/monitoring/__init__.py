"""Live cameras: where their pictures come from, how they fare, and who is told."""
