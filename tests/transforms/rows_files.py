"""Files are read and written on the host."""

TABLE = []
UNTRACEABLE = {"read_dataset", "write_graph", "write_labels", "write_vectors"}
