"""The release number. galaxy.yml repeats it, and a test keeps the two equal.

Every release looks for this file here, in the code of every other.
"""

VERSION = "0.2.0"
