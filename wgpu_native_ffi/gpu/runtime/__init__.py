"""The guarded paths to wgpu-native.

wgpu-native aborts the process or hangs on many kinds of misuse. So there is only one path each to allocate
(pool.py), to bind (bind_groups.py), to write and submit (queue.py) and to read back (transfers.py), and that
path checks first. Start with context.py, which explains the device's lock and the error checks.

Much of this code must survive Ctrl-C. Python raises KeyboardInterrupt, and runs other signal handlers, only
at a call or where a loop jumps back. State that must change together is therefore stored with neither in
between, and a comment says so.
"""
