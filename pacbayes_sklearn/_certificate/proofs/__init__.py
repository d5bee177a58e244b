"""One file for each kind of proof. Importing it makes its methods known."""
