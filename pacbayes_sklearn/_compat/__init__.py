"""Opening files that earlier releases stored. Nothing else belongs here."""
