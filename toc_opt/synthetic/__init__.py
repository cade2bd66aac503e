"""Seeded families of synthetic problems, for benchmarks and experiments."""

from toc_opt.synthetic.unstructured import fresh, latent, sticky

__all__ = ["fresh", "latent", "sticky"]
