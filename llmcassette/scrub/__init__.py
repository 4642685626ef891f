"""Taking secrets out. docs/reference/scrubbing.md lists the rules."""
