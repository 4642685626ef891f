"""Calls of Python functions: those marked with `@llmcassette.tool`, and those in the option `tools`."""
