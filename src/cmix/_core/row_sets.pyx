"""Sets of rows, as hash tables of 64-bit fingerprints."""

from libc.stdint cimport uint8_t, uint64_t

from cmix._core.vector_math cimport to_bits

import numpy as np


cdef extern from "dispatch.h" nogil:
    void cmix_prefetch(const void*)

cdef enum:
    AHEAD = 16  # keys


cdef inline uint64_t scrambled(uint64_t key) noexcept nogil:
    key = (key ^ key >> 32) * 0x9E3779B97F4A7C15ULL
    key = (key ^ key >> 29) * 0xBF58476D1CE4E5B9ULL
    return key ^ key >> 32


cdef inline uint64_t* slot_of(
    uint64_t* table, Py_ssize_t size, const uint64_t* keys, Py_ssize_t i, Py_ssize_t count
) noexcept nogil:
    """Where key i is, or else the empty slot for it. Keys are stored with their last bit set."""
    cdef double gain = size / 9007199254740992.0
    cmix_prefetch(table + <Py_ssize_t>((keys[min(i + AHEAD, count - 1)] >> 11) * gain))
    cdef Py_ssize_t slot = min(<Py_ssize_t>((keys[i] >> 11) * gain), size - 1)
    while table[slot] and table[slot] != keys[i] | 1:
        slot = slot + 1 if slot + 1 < size else 0
    return table + slot


def fingerprints(columns, Py_ssize_t sets, Py_ssize_t length):
    """One key for each row of each set, from columns that broadcast to (sets, length)."""
    keys = np.empty((sets, length), np.uint64)
    keys[:] = np.arange(1, sets + 1, dtype=np.uint64)[:, None] * np.uint64(0x9E3779B97F4A7C15)
    cdef uint64_t[:, ::1] view = keys
    cdef const double[:, :] values
    cdef Py_ssize_t u, t
    for column in columns:
        values = np.broadcast_to(column, keys.shape)
        with nogil:
            for u in range(sets):
                for t in range(length):  # the sum turns −0 into 0
                    view[u, t] = scrambled(view[u, t] ^ to_bits(values[u, t] + 0.0))
    return keys


def set_of(const uint64_t[::1] keys):
    """The table that holds these keys."""
    cdef Py_ssize_t i, count = keys.shape[0]
    table = np.zeros(count * 3 // 2 + 1, np.uint64)
    cdef uint64_t[::1] view = table
    with nogil:
        for i in range(count):
            slot_of(&view[0], view.shape[0], &keys[0], i, count)[0] = keys[i] | 1
    return table


def holds(const uint64_t[::1] table, const uint64_t[::1] keys):
    """Whether the table holds each key."""
    cdef Py_ssize_t i, count = keys.shape[0]
    found = np.empty(count, np.uint8)
    cdef uint8_t[::1] view = found
    with nogil:
        for i in range(count):
            view[i] = slot_of(<uint64_t*>&table[0], table.shape[0], &keys[0], i, count)[0] != 0
    return found.view(bool)
