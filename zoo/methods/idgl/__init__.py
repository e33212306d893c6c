"""IDGL: iterative deep graph learning (Chen, Wu and Zaki, NeurIPS 2020)."""
