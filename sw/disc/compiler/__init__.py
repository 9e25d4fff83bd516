"""From a quantised graph to programs and a memory layout for one configuration."""
