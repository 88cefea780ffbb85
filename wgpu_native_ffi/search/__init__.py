"""Vector search and k-means. This folder has the public calls, and docs/architecture.md gives a tour."""
