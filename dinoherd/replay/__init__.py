"""Experience replay: chunks, their transport from the actors to the learner, and the prioritized buffer."""
