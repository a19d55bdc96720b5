"""`viz.trace`: the backward pass one op at a time, as a table and as an HTML page."""
