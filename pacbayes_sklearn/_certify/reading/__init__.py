"""The one reader of the columns that certificates are made from. It needs only NumPy."""
