"""Small parts that several units use."""
