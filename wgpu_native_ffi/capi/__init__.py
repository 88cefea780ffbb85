"""The C API, which include/wgpu_native_ffi.h declares, and the code that compiles its shared library.

The library embeds Python. The program that calls it is the *host*. A call from the host passes through:

1. front.c, which starts Python if need be and keeps each thread's error message;
2. the code that cffi generates from the header, which converts the arguments;
3. entry.py, which turns an exception into a status;
4. the function of the same name in calls/, which does the work.
"""
