"""`fit` and `grow`: choose the parts, find a start, train in stages, and calibrate."""
