"""One typed launcher for each shader. It adds dispatches to a `Steps`, cut to fit a submission."""
