"""The self-test, which runs every shipped kernel on one device and compares its results with NumPy's.

checks.py lists the checks and has those of compute and search. kernels.py has those of buffers, textures and
users' kernels. reference.py computes and compares the expected results, and runner.py runs the checks.
"""
