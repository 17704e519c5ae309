"""Class names, label lists and spans of time, as users save them."""
