"""Encoders map a batch of observations to a batch of feature vectors."""
