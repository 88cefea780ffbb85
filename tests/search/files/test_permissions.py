"""What a saved file keeps of the one that it replaces."""

import os
import struct
from itertools import count
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import filled

import wgpu_native_ffi as wn
from wgpu_native_ffi._util import files

ACL, NO_ID = "system.posix_acl_access", 2**32 - 1
# Linux's encoding of user::rw-, user:4321:r--, group::---, mask::r--, other::---
ENTRIES = [(1, 6, NO_ID), (2, 4, 4321), (4, 0, NO_ID), (16, 4, NO_ID), (32, 0, NO_ID)]
ONE_READER = struct.pack("<I", 2) + b"".join(struct.pack("<HHI", *entry) for entry in ENTRIES)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "index").write_bytes(b"old")
    path.chmod(0o640)
    return path


def save(path):
    filled(np.eye(2), device="cpu").save(path)
    assert len(wn.load_index(path, device="cpu")) == 2
    return path.stat()


def give_away(path):
    """To another owner and group, as far as this user can. Returns both."""
    other_group = max(os.getgroups(), key=lambda group: group != os.getegid(), default=os.getegid())
    owner, group = (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), other_group)
    os.chown(path, owner, group)
    return owner, group


@pytest.mark.linux
def test_the_owner_and_group_are_kept(path):
    owner, group = give_away(path)
    new = save(path)
    assert (new.st_uid, new.st_gid, new.st_mode & 0o777) == (owner, group, 0o640)


@pytest.mark.linux
@pytest.mark.parametrize("is_member", [True, False])
def test_a_user_who_cannot_keep_the_owner_keeps_the_group_if_a_member(path, monkeypatch, is_member):
    own_group, group, fchown = path.stat().st_gid, give_away(path)[1], os.fchown

    def unprivileged(descriptor, uid, gid):
        if uid != -1 or not is_member:
            raise PermissionError
        fchown(descriptor, uid, gid)

    monkeypatch.setattr(os, "fchown", unprivileged)
    new = save(path)
    assert (new.st_uid, new.st_gid) == (os.geteuid(), group if is_member else own_group)


@pytest.mark.linux
def test_the_acl_and_extended_attributes_are_kept(path):
    attributes = {ACL: ONE_READER, "user.origin": b"nightly"}
    for name, value in attributes.items():
        os.setxattr(path, name, value)
    save(path)
    assert {name: os.getxattr(path, name) for name in attributes} == attributes


@pytest.mark.linux
def test_only_a_new_file_inherits_the_folders_acl(path):
    os.setxattr(path.parent, "system.posix_acl_default", ONE_READER)
    save(path)
    save(new := path.with_name("new"))
    assert ACL not in os.listxattr(path) and ACL in os.listxattr(new)


def test_saving_needs_none_of_the_calls_that_windows_lacks(path, monkeypatch):
    mode = path.stat().st_mode
    for name in ("chown", "fchown", "fchmod", "listxattr", "getxattr", "setxattr", "removexattr"):
        monkeypatch.delattr(os, name, raising=False)
    monkeypatch.setattr(os, "supports_fd", set())
    assert save(path).st_mode == mode


def test_a_share_that_refuses_chmod_can_be_overwritten(path, monkeypatch):
    monkeypatch.setattr(os, "chmod", Mock(side_effect=PermissionError))
    assert save(path).st_size > 3


@pytest.mark.linux
def test_macos_is_asked_to_flush_the_drives_cache(path, monkeypatch):
    import fcntl

    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", flush := Mock(side_effect=OSError))
    save(path)
    assert [call.args[1] for call in flush.call_args_list] == [51, 51]  # The file, and its folder


@pytest.mark.parametrize("refusals", [3, 1000])
def test_a_reader_on_windows_is_waited_for_and_the_new_file_is_never_lost(path, monkeypatch, refusals):
    replace, attempts = os.replace, count()

    def refuse_while_open(source, target):
        if os.path.basename(target) == path.name and next(attempts) < refusals:
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(files, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(files, "REPLACE_PAUSE_SECONDS", 0)
    monkeypatch.setattr(os, "replace", refuse_while_open)
    if refusals == 3:
        save(path)
        assert os.listdir(path.parent) == ["index"]
        return
    with pytest.raises(PermissionError, match=r"may have it open.*index\.unplaced"):
        save(path)
    assert path.read_bytes() == b"old" and len(wn.load_index(f"{path}.unplaced", device="cpu")) == 2
