"""EDDI's partial VAE."""
