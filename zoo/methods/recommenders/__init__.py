"""The baselines of recommendation: Popularity, EASE and LightGCN."""
