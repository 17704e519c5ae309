"""Image and video files, and streams. Nothing here calls JAX."""
