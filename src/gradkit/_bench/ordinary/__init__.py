"""Ordinary calls, forward and backward, against stock PyTorch's default.

`calls` draws them, `sweep` times them and sums them up, `wide` has cdist on embeddings, and
`suites` lists the rows.
"""
