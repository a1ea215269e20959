"""The learner: it ingests chunks, updates the network and broadcasts weights."""
