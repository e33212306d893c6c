from zoo.methods.baselines.module import GAT, GCN, GIN, MLP, SAGE  # noqa: F401  # OLD NAME
