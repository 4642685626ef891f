"""The features of a session: a file or folder for each layer, transform or source. `assembly.py` puts them in order."""
