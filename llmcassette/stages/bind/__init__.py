"""The option `bind`: answers hold this run's values in place of the recorded ones."""
