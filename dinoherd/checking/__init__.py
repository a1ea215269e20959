"""`dinoherd check`: plays an env at random, and reports what an agent would get from it."""
