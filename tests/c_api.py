"""The C API through cffi, for a host that already runs Python."""

import weakref

import cffi
import numpy as np

import wgpu_native_ffi as wn
from wgpu_native_ffi.capi import header

ffi = cffi.FFI()
ffi.cdef(header.declarations())
NULL = ffi.NULL
_kept = weakref.WeakKeyDictionary()  # What each array of structs points to


class Api:
    def __init__(self, path):
        self.lib = ffi.dlopen(str(path))

    def status(self, name, *arguments):
        function = getattr(self.lib, f"wn_{name}")
        kinds = ffi.typeof(function).args
        return function(
            *[
                ffi.cast(kind, each.ctypes.data) if isinstance(each, np.ndarray) else each
                for kind, each in zip(kinds, arguments, strict=True)
            ]
        )

    def __call__(self, name, *arguments):
        assert self.status(name, *arguments) == self.lib.WN_OK, self.error

    def made(self, name, *arguments):
        """What the call puts in its last argument."""
        out = ffi.new(ffi.typeof(getattr(self.lib, f"wn_{name}")).args[-1])
        self(name, *arguments, out)
        return out[0]

    def refuses(self, kind, message, name, *arguments):
        assert self.status(name, *arguments) == getattr(self.lib, f"WN_ERROR_{kind}"), self.error
        assert message in self.error

    @property
    def error(self):
        return ffi.string(self.lib.wn_last_error()).decode()

    def upload(self, device, array):
        return self.made("buffer_create", device, array, array.nbytes, 0)

    def read(self, buffer, dtype=np.float32):
        out = np.empty(self.made("buffer_get_info", buffer).size, np.uint8)
        self("buffer_read", buffer, 0, out, len(out))
        return out.view(dtype).tolist()

    def search(self, index, queries, k, **options):
        scores, ids = np.full((queries.rows, k), -1, np.float32), np.full((queries.rows, k), -1)
        found = self.made(
            "index_search", index, queries, k, ffi.new("wn_search_options *", options), scores, ids
        )
        assert (ids[:, found:] == -1).all()
        return wn.Neighbors(scores[:, :found], ids[:, :found])


def given(x, **fields):
    place = {} if "buffer" in fields else {"data": ffi.cast("void *", x.ctypes.data)}
    return ffi.new(
        "wn_input *", {"rows": len(x), "dim": x.shape[1], "dtype": x.itemsize == 2} | place | fields
    )


def into(out, **fields):
    place = {} if "buffer" in fields else {"data": ffi.cast("void *", out.ctypes.data)}
    return ffi.new("wn_output *", {"size": out.nbytes} | place | fields)


def arguments(*by_position, **by_name):
    """A wn_argument array and its count, from wn_buffers, NumPy values and dicts of members."""
    entries, kept = [], []
    for name, value in [*((None, each) for each in by_position), *by_name.items()]:
        if isinstance(value, np.generic | np.ndarray):
            kept.append(data := ffi.from_buffer(value.tobytes()))
            value = {"data": data, "size": value.nbytes}
        kept.append(text := ffi.new("char[]", name.encode()) if name else NULL)
        entries.append({"name": text} | (value if isinstance(value, dict) else {"buffer": value}))
    _kept[array := ffi.new("wn_argument[]", entries)] = kept
    return array, len(entries)


def grid(x=1, y=1, z=1, **fields):
    return ffi.new("wn_grid *", {"counts": (x, y, z)} | fields)


def native(handle):
    """One of wgpu-native's handles, as this ``ffi`` types it."""
    return ffi.cast(wn.ffi.typeof(handle).cname, handle)
