"""Everything that would make an install fail or do harm, found before anything changes."""
