"""Vector search and k-means.

The files of this folder hold the public indexes and calls, and the steps of a search that do not depend on
the engine. docs/architecture.md gives a tour and a glossary.
"""
