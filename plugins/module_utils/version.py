"""The release number. galaxy.yml repeats it, and a test keeps the two equal."""

VERSION = "0.1.0"
