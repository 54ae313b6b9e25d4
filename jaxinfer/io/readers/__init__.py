"""Recordings from users' files."""
