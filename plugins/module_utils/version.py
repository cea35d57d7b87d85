"""The release number. galaxy.yml repeats it, and a test keeps the two equal."""

VERSION = "0.2.0"
