"""Transport of chunks from the actors to the learner."""
