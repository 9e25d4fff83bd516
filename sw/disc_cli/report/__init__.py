"""`disc compare --report`: one page on every method and baseline."""
