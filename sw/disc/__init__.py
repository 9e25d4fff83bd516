"""An open, working accelerator for diffusion transformers."""
