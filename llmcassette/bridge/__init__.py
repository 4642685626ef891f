"""The only importer of vcrpy, which in turn imports every HTTP client that is installed."""
