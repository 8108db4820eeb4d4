"""Measurements that belong to no paper: the filter's speed and gradients, and `fit` elsewhere."""
