"""Code that runs inside lab hosts."""
