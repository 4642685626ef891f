"""Python values as JSON, and back. What JSON lacks is an object with the key `$type`: docs/reference/tools.md."""
