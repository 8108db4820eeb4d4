"""How `fit` treats recordings: it writes an AR-HMM into the recurrent model, and trains on.

A few long recordings are too little data to train recurrent modules from random weights.
"""
