"""Token counting and the enforcer; this package imports nothing else in ragcore."""
