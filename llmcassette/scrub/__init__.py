"""Taking secrets out. docs/secrets.md lists the rules."""
