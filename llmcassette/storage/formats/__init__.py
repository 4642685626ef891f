"""Between recordings and the text of files: our schema, as we and OGX write it, and vcrpy's."""
