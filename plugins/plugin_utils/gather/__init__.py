"""Fills a folder with all that an install downloads, for a site without the internet."""
