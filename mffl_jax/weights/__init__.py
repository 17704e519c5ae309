"""Model folders, and the ways of weights into and out of them."""
