"""Writing to disk: whole files or none, only our own, and the cache."""
