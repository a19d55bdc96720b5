"""`viz.graph`: fold a graph's vertices into boxes, label them, and lay them out with Graphviz."""
