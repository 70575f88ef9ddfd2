"""The prefix index, and the stores behind it."""
