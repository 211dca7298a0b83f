"""Parsers of option values and of text files."""
