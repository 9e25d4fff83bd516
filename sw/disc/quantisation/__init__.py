"""From a graph in floats to the integers and reals that golden and the device compute with."""
