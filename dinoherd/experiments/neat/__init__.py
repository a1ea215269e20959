"""NEAT (neuroevolution), which replaces the actors and the learner."""
