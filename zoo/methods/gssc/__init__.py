"""GSSC: graph state space convolution."""
