"""Fitted models as files that other systems can run or inspect."""
