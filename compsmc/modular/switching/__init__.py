"""How `fit` treats recordings: it finds an AR-HMM, writes it into the recurrent model, and trains on.

A few long recordings are too little data to train recurrent modules from random weights.
"""
