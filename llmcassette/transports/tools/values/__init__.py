"""Python values as JSON, and back. What JSON lacks is an object with the key `$type`. docs/tools.md lists them."""
