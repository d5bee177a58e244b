"""The default network: several kinds of member, with shares that are learnt out of fold."""
