"""Everything above the backends: from a model's name to a picture, a comparison or a trace."""
