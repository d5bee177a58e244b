"""Certificates on other metrics than the error, for any fitted model."""
