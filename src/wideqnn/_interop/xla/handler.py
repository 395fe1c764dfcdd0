"""The C function that XLA calls on the CPU, for every model.

It follows xla/ffi/api/c_api.h, which jaxlib ships, and reads its structures as words of 8 bytes.
A call's only attribute is the address of a record, which says what to run. Numba's cache sees no
change in another file, so whatever depends on executables stands in that record.
"""

from enum import IntEnum
from typing import Any

from wideqnn._jit import call_address, inlined, stack_words, words_at

Words = Any  # a pointer to int64

NOT_RUN = -1  # in place of an executable's status
ALIGNED_DOUBLES = 8
MOST_SLOTS = 32
_API_VERSION = 1 << 32  # Major 0 and minor 1, which has all that is used here.
_METADATA_EXTENSION = 1
_INTERNAL_ERROR = 13
_LOW_HALF = 0xFFFFFFFF  # An enum of C fills only this part of its word.
_EXPONENT = 0x7FF << 52  # All these bits are set in NaN and the infinities.


class Record(IntEnum):
    """The words of a call's record."""

    ENTRY_POINT = 0  # that of executables, or 0 if Python computes the results
    EXECUTABLE = 1
    CALLBACK = (
        2  # It takes OWNER, the executable's status, the addresses, and a place for a message.
    )
    OWNER = 3
    INTERRUPTED = 4  # a message
    RUNS = 5  # since the callback last heard of them
    RUNS_PER_REPORT = 6
    ARRAYS = 7  # From here on, each argument and then each result has a slot, a size and a `Need`.


class Need(IntEnum):
    """What must be done with an array before an executable runs."""

    NOTHING = 0
    CHECK_FINITE = 1
    ZERO = 2
    ALIGN = 3  # It has ALIGNED_DOUBLES to spare.


class _Frame(IntEnum):
    """The words of XLA_FFI_CallFrame."""

    EXTENSION = 1
    API = 2
    NUM_ARGUMENTS = 7
    ARGUMENTS = 9
    NUM_RESULTS = 12
    RESULTS = 14
    ATTRIBUTES = 20


def handle(frame_address: int) -> int:
    """Returns 0, or an error of XLA's. It may run on several threads at once."""
    frame = words_at(frame_address)
    extension = frame[_Frame.EXTENSION.value]
    if extension and words_at(extension)[1] & _LOW_HALF == _METADATA_EXTENSION:
        _state_version(words_at(extension)[3])
        return 0
    attribute = words_at(frame[_Frame.ATTRIBUTES.value])[0]  # an XLA_FFI_Scalar
    record = words_at(words_at(words_at(attribute)[1])[0])
    addresses = stack_words(MOST_SLOTS)
    are_finite = _prepare_arrays(frame, record, words_at(addresses))
    if are_finite and record[Record.ENTRY_POINT.value]:
        message = _run_executable(record, addresses)
    else:
        message = _call_python(record, NOT_RUN, addresses)
    return _new_error(frame[_Frame.API.value], message) if message else 0


@inlined
def _state_version(metadata_address: int) -> None:
    """Fills in the XLA_FFI_Api_Version that begins at the second word of XLA_FFI_Metadata."""
    version = words_at(metadata_address + 8)
    version[0] = 24  # its size
    version[1] = 0  # no extension
    version[2] = _API_VERSION


@inlined
def _prepare_arrays(frame: Words, record: Words, addresses: Words) -> bool:
    """Puts each array's address in its slot, and says whether those that must be finite are."""
    are_finite = True
    arguments = frame[_Frame.NUM_ARGUMENTS.value]
    for index in range(arguments + frame[_Frame.NUM_RESULTS.value]):
        if index < arguments:
            buffer = words_at(frame[_Frame.ARGUMENTS.value])[index]
        else:
            buffer = words_at(frame[_Frame.RESULTS.value])[index - arguments]
        address = words_at(buffer)[3]  # XLA_FFI_Buffer.data
        doubles = words_at(address)
        first = Record.ARRAYS.value + 3 * index
        slot, size, need = record[first], record[first + 1], record[first + 2]
        if need == Need.CHECK_FINITE.value:
            for entry in range(size):
                are_finite &= doubles[entry] & _EXPONENT != _EXPONENT
        elif need == Need.ZERO.value:
            for entry in range(size):
                doubles[entry] = 0
        elif need == Need.ALIGN.value:
            address += -address % (8 * ALIGNED_DOUBLES)
        addresses[slot] = address
    return are_finite


@inlined
def _run_executable(record: Words, addresses: int) -> int:
    """Returns 0, or the address of a message."""
    entry_point = record[Record.ENTRY_POINT.value]
    status = call_address(entry_point, (record[Record.EXECUTABLE.value], addresses))
    record[Record.RUNS.value] += 1  # Threads may lose a count, which only delays a report.
    if not status and record[Record.RUNS.value] < record[Record.RUNS_PER_REPORT.value]:
        return 0
    record[Record.RUNS.value] = 0
    return _call_python(record, status, addresses)


@inlined
def _call_python(record: Words, status: int, addresses: int) -> int:
    """Ctrl-C can end the callback before its first line, so a failure is assumed until it ends."""
    message = stack_words(1)
    words_at(message)[0] = record[Record.INTERRUPTED.value]
    arguments = (record[Record.OWNER.value], status, addresses, message)
    call_address(record[Record.CALLBACK.value], arguments)
    return words_at(message)[0]


@inlined
def _new_error(api: int, message: int) -> int:
    """Calls XLA_FFI_Error_Create, which copies the message."""
    address = stack_words(4)
    arguments = words_at(address)
    arguments[0] = 28  # their size
    arguments[1] = 0  # no extension
    arguments[2] = message
    arguments[3] = _INTERNAL_ERROR
    return call_address(words_at(api)[6], (address,))
