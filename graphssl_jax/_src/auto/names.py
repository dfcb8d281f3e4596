"""The names of the methods of `classify`. The command line lists them before it has loaded JAX."""

STACKS = ("auto", "thorough")
PROPAGATIONS = ("harmonic", "label_spreading", "poisson", "poisson_mbo")
EMBEDDINGS = ("deepwalk", "node2vec", "line", "laplacian_eigenmaps", "lle", "hope", "netmf", "sdne", "dngr")
NETWORKS = ("planetoid", "gcn", "sage", "gat", "appnp", "grand", "deep_gcn", "gcnii", "gprgnn")
# Those of `auto`, beside two of the propagations.
CANDIDATES = (
    *("features", "main_features", "smoothed_features", "main_smoothed_features", "two_hops", "hops"),
    *("neighborhood", "patterns", "structure", "degrees", "links", "logistic", "forest", "feature_forest"),
)
ALL = (*PROPAGATIONS, *EMBEDDINGS, *CANDIDATES, "logistic_regression", *NETWORKS)
