"""The Q-network: preprocessor, encoders and heads."""
