"""Execution of a lowered CUDA kernel on the CPU, for tests on machines without a GPU.

Each CUDA thread is a fiber (a POSIX `ucontext`) of one operating system thread. A fiber runs until
its next barrier, and then yields to the next fiber. The schedule is deterministic, and a thread
runs a whole phase ahead of its successor, so a missing barrier reliably changes the result. Shared
memory starts as NaN. Thread blocks run one after another.
"""

import ctypes
import threading
from functools import cache
from pathlib import Path
from string import Template

import numpy as np
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from distmcmc.kernels.cuda.compiler import build_module, get_cached_file
from distmcmc.kernels.cuda.intrinsics import SHARED_INTEGER_COUNT

MAX_THREAD_COUNT = 128
_STACK_BYTES = 2**18
_CONTEXT_WORDS = 1024  # More than sizeof(ucontext_t) on any Linux.
# Offsets in ucontext_t, in words.
_LINK = 1
_STACK_ADDRESS = 2
_STACK_SIZE = 4

_LIBRARY = Template("""
%State = type { ptr, ptr, ptr, i64, i64, i64 }  ; The fields of _LaunchState.
@state = global %State zeroinitializer
@thread = global i64 0
@shared_integers = global [$shared_integer_count x i64] zeroinitializer
@warp_terms = global [$max_thread_count x i64] zeroinitializer
declare i32 @swapcontext(ptr, ptr)

define i64 @read_field(i64 %index) {
  %address = getelementptr i64, ptr @state, i64 %index
  %value = load i64, ptr %address
  ret i64 %value }
define ptr @read_pointer(i64 %index) {
  %value = call i64 @read_field(i64 %index)
  %pointer = inttoptr i64 %value to ptr
  ret ptr %pointer }
define i64 @simt_thread_index() { %value = load i64, ptr @thread  ret i64 %value }
define i64 @simt_thread_count() { %value = call i64 @read_field(i64 3)  ret i64 %value }
define i64 @simt_block_index() { %value = call i64 @read_field(i64 4)  ret i64 %value }
define i64 @simt_block_count() { %value = call i64 @read_field(i64 5)  ret i64 %value }
define ptr @simt_shared_floats() { %value = call ptr @read_pointer(i64 2)  ret ptr %value }
define ptr @simt_shared_integers() { ret ptr @shared_integers }

define void @simt_barrier() noinline {
  %own = call i64 @simt_thread_index()
  %count = call i64 @simt_thread_count()
  %successor = add i64 %own, 1
  %next = urem i64 %successor, %count
  %contexts = call ptr @read_pointer(i64 1)
  %from = getelementptr [$context_words x i64], ptr %contexts, i64 %own
  %to = getelementptr [$context_words x i64], ptr %contexts, i64 %next
  call i32 @swapcontext(ptr %from, ptr %to)
  store i64 %own, ptr @thread
  ret void }

define i64 @simt_warp_sum(i64 %value) noinline {
  %own = call i64 @simt_thread_index()
  %slot = getelementptr i64, ptr @warp_terms, i64 %own
  store i64 %value, ptr %slot
  call void @simt_barrier()
  %first_thread = and i64 %own, -32
  %first_slot = getelementptr i64, ptr @warp_terms, i64 %first_thread
  %terms = load <32 x i64>, ptr %first_slot, align 8
  %sum = call i64 @llvm.vector.reduce.add.v32i64(<32 x i64> %terms)
  call void @simt_barrier()
  ret i64 %sum }

define void @entry_thread(i32 %index) {
  %wide = zext i32 %index to i64
  store i64 %wide, ptr @thread
  %words = call ptr @read_pointer(i64 0)
  call void @simt_main(ptr %words)
  ret void }
define ptr @entry_state() { ret ptr @state }
""")


class _LaunchState(ctypes.Structure):
    _fields_ = (
        ("words", ctypes.c_void_p),
        ("contexts", ctypes.c_void_p),
        ("shared_floats", ctypes.c_void_p),
        ("thread_count", ctypes.c_int64),
        ("block_index", ctypes.c_int64),
        ("block_count", ctypes.c_int64),
    )


def _create_host_machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.Target.from_default_triple().create_target_machine(opt=1, jit=True)


class EmulatedKernel:
    """The machine code of one lowered kernel, with the fibers that run it."""

    @global_compiler_lock
    def __init__(self, ir_path: Path, word_count: int) -> None:
        def create_object_code() -> bytes:
            machine = _create_host_machine()
            library = _LIBRARY.substitute(
                shared_integer_count=SHARED_INTEGER_COUNT,
                max_thread_count=MAX_THREAD_COUNT,
                context_words=_CONTEXT_WORDS,
            )
            parameters = [None] * word_count
            module = build_module(ir_path.read_text(), library, parameters, machine, is_gpu=False)
            return bytes(machine.emit_object(module))

        object_path = get_cached_file(
            ".o", (ir_path.name, binding.get_process_triple()), create_object_code
        )
        self._engine = binding.create_mcjit_compiler(
            binding.parse_assembly(""), _create_host_machine()
        )
        self._engine.add_object_file(str(object_path))
        self._engine.finalize_object()
        get_state = ctypes.CFUNCTYPE(ctypes.c_void_p)(
            self._engine.get_function_address("entry_state")
        )
        self._state = _LaunchState.from_address(get_state())
        self._thread_function = ctypes.c_void_p(self._engine.get_function_address("entry_thread"))
        self._contexts = np.zeros((MAX_THREAD_COUNT + 1, _CONTEXT_WORDS), np.uint64)
        self._stacks = np.empty((MAX_THREAD_COUNT, _STACK_BYTES), np.uint8)
        self._libc = ctypes.CDLL(None)
        self._lock = threading.Lock()  # The machine code has one global state.

    def launch(
        self, words: NDArray[np.int64], block_count: int, thread_count: int, shared_bytes: int
    ) -> None:
        """Run `block_count` thread blocks with the parameter `words`, and wait for them."""
        first_context = self._contexts.ctypes.data
        addresses = [
            first_context + 8 * _CONTEXT_WORDS * index for index in range(thread_count + 1)
        ]
        contexts = [ctypes.c_void_p(address) for address in addresses]
        first_stack = self._stacks.ctypes.data
        with self._lock:
            for block_index in range(block_count):
                shared_floats = np.full(shared_bytes // 4, np.nan, np.float32)
                self._state.words = words.ctypes.data
                self._state.contexts = first_context
                self._state.shared_floats = shared_floats.ctypes.data
                self._state.thread_count = thread_count
                self._state.block_index = block_index
                self._state.block_count = block_count
                for thread in range(thread_count):
                    self._libc.getcontext(contexts[thread])
                    # A fiber that returns resumes its successor, and the last one resumes Python.
                    self._contexts[thread, _LINK] = addresses[thread + 1]
                    self._contexts[thread, _STACK_ADDRESS] = first_stack + thread * _STACK_BYTES
                    self._contexts[thread, _STACK_SIZE] = _STACK_BYTES
                    self._libc.makecontext(contexts[thread], self._thread_function, 1, thread)
                self._libc.swapcontext(contexts[-1], contexts[0])


@cache
def load_emulated_kernel(ir_path: Path, word_count: int) -> EmulatedKernel:
    """Compile or load the emulated form of a lowered kernel, once in each process."""
    return EmulatedKernel(ir_path, word_count)
