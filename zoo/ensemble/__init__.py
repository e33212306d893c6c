"""Several fitted models that answer as one."""
