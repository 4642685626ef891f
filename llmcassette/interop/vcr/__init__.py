"""vcrpy: `register`, and the pytest flag `--llm-vcr`. Its file format is read in `storage/formats/`."""
