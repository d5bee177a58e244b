"""The protocol that every estimator follows: split, learn, certify, issue. No torch here."""
