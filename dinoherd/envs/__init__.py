"""Vectorized ALE, Gymnasium and browser envs behind one interface."""
