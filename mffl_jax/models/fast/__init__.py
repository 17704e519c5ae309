"""Faster ways to compute what the models define, from the same parameters. `forms.py` lists them all."""
