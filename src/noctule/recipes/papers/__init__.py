"""The methods of the four papers."""
