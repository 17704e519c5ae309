"""Importing this registers the builders with TFDS."""

from tfds_builders import bowfire, figlib, fire_smoke, folder, fsvr, lfvr, outdoor_fire

__all__ = ["bowfire", "figlib", "fire_smoke", "folder", "fsvr", "lfvr", "outdoor_fire"]
