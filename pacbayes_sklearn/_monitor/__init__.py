"""Watching a certified model as labelled rows arrive. No torch here."""
