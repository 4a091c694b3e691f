"""Files and frames, to and from a Panel."""
