"""Indexes. This layer checks input once and owns the ids; engines do the computing."""
