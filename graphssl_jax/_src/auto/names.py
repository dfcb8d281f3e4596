"""The names of the methods of `classify`. The command line lists them before it has loaded JAX."""

PROPAGATIONS = ("harmonic", "label_spreading", "poisson", "poisson_mbo")
EMBEDDINGS = ("deepwalk", "node2vec", "line", "laplacian_eigenmaps", "lle", "hope", "netmf", "sdne", "dngr")
NETWORKS = ("planetoid", "gcn", "sage", "gat", "appnp", "grand")
ALL = (*PROPAGATIONS, *EMBEDDINGS, "logistic_regression", *NETWORKS)
