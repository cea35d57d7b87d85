"""One module for each stand-in command. Its `main` takes the arguments and returns the exit status."""
