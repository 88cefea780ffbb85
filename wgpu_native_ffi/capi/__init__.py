"""The C API. A call goes through front.c, the code that cffi generates, entry.py and calls/."""
