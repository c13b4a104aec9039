"""Training a whole Faster R-CNN with HKRM's modules: the data, the starting network, the loop, the report."""
