"""Two ranks that give the Python API device buffers from the driver. The fake one runs a stream only when it is asked to."""

import ctypes
import weakref
from ctypes import byref, c_size_t, c_void_p

import allhands
import numpy as np
import pytest

world = allhands.world()
RANK = world.rank
driver = ctypes.CDLL("libcuda.so.1")


def cu(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


def created(name, *arguments):
    cu(name, byref(handle := c_void_p()), *arguments)
    return handle


cu("cuInit", 0)
cu("cuCtxSetCurrent", created("cuDevicePrimaryCtxRetain", 0))
STREAM = created("cuStreamCreate", 1)


class Array:
    """Its values arrive in the order of `STREAM`, so a call on another stream would find zeros."""

    def __init__(self, values, **interface):
        self.host = np.array(values, np.float32)
        self.address, staging = (created("cuMemAlloc_v2", c_size_t(self.host.nbytes)) for _ in range(2))
        cu("cuMemcpyHtoD_v2", staging, c_void_p(self.host.ctypes.data), c_size_t(self.host.nbytes))
        cu("cuMemcpyAsync", self.address, staging, c_size_t(self.host.nbytes), STREAM)
        described = {"shape": self.host.shape, "typestr": "<f4", "data": (self.address.value, False), "stream": STREAM.value}
        self.__cuda_array_interface__ = {"version": 3, **described, **interface}

    def read(self):
        cu("cuStreamSynchronize", STREAM)
        cu("cuMemcpyDtoH_v2", c_void_p(self.host.ctypes.data), self.address, c_size_t(self.host.nbytes))
        return self.host.tolist()


class Dlpack:
    """Relabels NumPy's capsule."""

    def __init__(self, array, device_type):
        self.array, self.device_type, self.stream = array, device_type, None

    def __dlpack_device__(self):
        return self.device_type, 0

    def __dlpack__(self, stream=None):
        self.stream, capsule = stream, self.array.host.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
        tensor = pointer_of(capsule, b"dltensor")
        c_void_p.from_address(tensor).value = self.array.address.value
        ctypes.c_int32.from_address(tensor + 8).value = self.device_type
        return capsule


def calls_go_on_the_stream():
    world.allreduce(x := Array([RANK, 2]))
    assert x.read() == [1, 4]
    world.start.allgather(Array([RANK + 1], stream=None), x).wait()
    assert x.read() == [1, 2]
    world.bcast(x := Array([RANK + 5], stream=1), root=1, stream=STREAM.value)
    assert x.read() == [6]
    for device_type in 2, 13:
        world.allreduce(exported := Dlpack(Array([RANK, 3]), device_type), stream=STREAM.value)
        assert exported.array.read() == [1, 6] and exported.stream == STREAM.value


def a_blocking_call_returns_and_keeps_its_arrays():
    host = world.duplicate()
    if RANK == 1:
        host.barrier()
    world.allreduce(src := Array([RANK + 1]), dst := Array([0]))
    kept = weakref.ref(src)
    del src
    if RANK == 0:
        assert kept()
        host.barrier()
    world.synchronize()
    assert not kept() and dst.read() == [3]


def messages():
    x = Array([RANK + 7, 1])
    if RANK == 0:
        world.send(x, 1, tag=1 << 40)
    else:
        assert world.recv(x, tag=1 << 40) == (0, 8)
    assert x.read() == [7, 1]
    for sender, calls in enumerate([world, world.start]):
        x = Array([RANK])
        request = calls.paired_send(x, 1 - RANK, tag=3) if sender == RANK else calls.paired_recv(x, sender, tag=3)
        assert x.read() == [sender] and (request is None if calls is world else request.wait())


def bad_arguments():
    x = Array([1, 2])
    shifted = Array([0], data=(x.address.value + 4, False))
    for error, pattern, call in [
        (allhands.LayoutError, "src overlaps dst", lambda: world.reduce_scatter(x, shifted)),
        (allhands.LayoutError, "array has strides", lambda: world.allreduce(Array([1, 2], strides=(8,)))),
        (ValueError, "dst is read-only", lambda: world.allreduce(x, Array([1, 2], data=(x.address.value, True)))),
        (ValueError, "different streams", lambda: world.allreduce(x, Array([1, 2], stream=1))),
        (ValueError, "the other is not", lambda: world.allreduce(x, x.host)),
        (ValueError, "no array on a GPU", lambda: world.allreduce(x.host, stream=0)),
        (TypeError, "invalid __cuda_array_interface__", lambda: world.allreduce(Array([1], shape=(-1,)))),
        (TypeError, "must be a CUDA stream", lambda: world.allreduce(x, stream="default")),
    ]:
        with pytest.raises(error, match=pattern):
            call()


def an_error_comes_later():
    team = world.duplicate()
    with pytest.raises(allhands.MismatchError):
        team.allreduce(Array([1] * (1 + RANK)))
        team.synchronize()
    with pytest.raises(allhands.MismatchError):
        team.allreduce(Array([1]))


def closing_waits():
    team = world.duplicate()
    team.allreduce(x := Array([RANK + 1]))
    requests = team._team.enqueued(True)
    team._team.close()
    assert all(request.is_done() for request in requests) and x.read() == [3]


calls_go_on_the_stream()
a_blocking_call_returns_and_keeps_its_arrays()
messages()
bad_arguments()
an_error_comes_later()
closing_waits()
