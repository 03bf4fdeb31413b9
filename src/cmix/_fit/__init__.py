"""The four steps joined: the calls that users make, and the results that they get."""
