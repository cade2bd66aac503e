"""Seeded families of synthetic problems, for benchmarks and experiments."""

from toc_opt.synthetic.structured import chain, grid, maintenance, queue
from toc_opt.synthetic.unstructured import fresh, latent, sticky

__all__ = ["chain", "fresh", "grid", "latent", "maintenance", "queue", "sticky"]
