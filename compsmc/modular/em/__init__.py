"""EM on models simple enough to restart, split and merge.

Gradient descent on the recurrent model easily settles with two operations in one module, or with
modules that are a codebook of single steps. Starting it from what these find avoids both.
"""
