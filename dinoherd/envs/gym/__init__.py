"""The backends for Gymnasium envs with discrete actions."""
