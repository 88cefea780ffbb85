"""What a saved file keeps of the one that it replaces."""

import os
import struct

import numpy as np
import pytest
from helpers import filled

import wgpu_native_ffi as wn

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
