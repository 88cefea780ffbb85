"""The one name that stored pickles of indexes need. The indexes themselves are in search/."""
