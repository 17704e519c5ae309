"""From a folder of files to batches of clips. Nothing here calls JAX."""
