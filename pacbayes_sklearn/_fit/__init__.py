"""The steps that every fit follows: split, learn, certify, issue. No torch here."""
