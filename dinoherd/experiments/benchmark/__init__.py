"""The Atari benchmark: games x seeds, with human-normalized scores beside published ones."""
