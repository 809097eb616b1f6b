"""Tree ensembles as plain tensor operators, which give the tree operator's very bits several times as fast.

`forest` reads the operator, `blocks` cuts its trees into pieces of one byte, `words` works out those bytes
for a batch, `form` follows them to the leaves, and `swapping` puts the result in the graph once it is proven.
`finishing` prepares an imported ensemble for all that.
"""
