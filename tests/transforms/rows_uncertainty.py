import graphssl_jax as gs
from tests.transforms.cases import GRAPH, LABELS, SCORES, row


def sets(graph, scores, labels):
    return gs.prediction_sets(scores / scores.sum(axis=1, keepdims=True), labels, coverage=0.5, graph=graph)


TABLE = [row(gs.prediction_sets, GRAPH, SCORES, LABELS, via=sets)]
UNTRACEABLE = {
    *("calibrate", "stack_scores", "calibration_error", "ridge", "kernel_ridge", "forest", "held_out_scores"),
    *("main_components", "smoothed_features", "hop_features", "structure_features", "degree_profile"),
    *("neighbor_labels", "neighbor_patterns", "graph_layout", "plot_reliability", "plot_accuracy_kept", "plot_labels"),
}
