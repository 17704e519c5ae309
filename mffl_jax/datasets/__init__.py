"""From labelled files to splits, records and batches. Nothing here calls JAX."""
