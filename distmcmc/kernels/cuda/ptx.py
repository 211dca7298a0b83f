"""Compilation of a lowered kernel to PTX with llvmlite, which needs no GPU and no CUDA toolkit."""

from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock

from distmcmc.kernels.cuda.compiler import Parameter, build_module, get_cached_file
from distmcmc.kernels.cuda.intrinsics import SHARED_INTEGER_COUNT

ENTRY_NAME = "entry"
#: The oldest architecture, as (major, minor). The driver compiles the PTX for the actual one.
MIN_COMPUTE_CAPABILITY = (7, 5)

_LIBRARY = Template("""
@shared_integers = internal addrspace(3) global [$shared_integer_count x i64] undef
@shared_floats = external addrspace(3) global [0 x float], align 16

define i64 @simt_thread_index() {
  %index = call range(i32 0, $thread_count) i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %wide = zext i32 %index to i64
  ret i64 %wide }
define i64 @simt_thread_count() { ret i64 $thread_count }
define i64 @simt_block_index() {
  %index = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %wide = zext i32 %index to i64
  ret i64 %wide }
define i64 @simt_block_count() {
  %count = call i32 @llvm.nvvm.read.ptx.sreg.nctaid.x()
  %wide = zext i32 %count to i64
  ret i64 %wide }
define void @simt_barrier() convergent {
  call void asm sideeffect "bar.sync 0;", "~{memory}"() convergent nounwind willreturn
  ret void }
define ptr @simt_shared_floats() {
  ret ptr addrspacecast (ptr addrspace(3) @shared_floats to ptr) }
define ptr @simt_shared_integers() {
  ret ptr addrspacecast (ptr addrspace(3) @shared_integers to ptr) }
define double @sqrt(double %x) {
  %root = call double @llvm.sqrt.f64(double %x)
  ret double %root }

; Add the value of the thread whose lane differs by the bit %distance.
define i64 @add_partner(i64 %value, i32 %distance) convergent {
  %halves = bitcast i64 %value to <2 x i32>
  %low = extractelement <2 x i32> %halves, i32 0
  %high = extractelement <2 x i32> %halves, i32 1
  %new_low = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %low, i32 %distance, i32 31)
  %new_high = call i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 %high, i32 %distance, i32 31)
  %first = insertelement <2 x i32> poison, i32 %new_low, i32 0
  %both = insertelement <2 x i32> %first, i32 %new_high, i32 1
  %partner = bitcast <2 x i32> %both to i64
  %sum = add i64 %value, %partner
  ret i64 %sum }
define i64 @simt_warp_sum(i64 %value) convergent {
  %is_nonzero = icmp ne i64 %value, 0
  %has_term = call i1 @llvm.nvvm.vote.any.sync(i32 -1, i1 %is_nonzero)
  br i1 %has_term, label %reduce, label %skip
reduce:
  %sum1 = call i64 @add_partner(i64 %value, i32 1)
  %sum2 = call i64 @add_partner(i64 %sum1, i32 2)
  %sum4 = call i64 @add_partner(i64 %sum2, i32 4)
  %sum8 = call i64 @add_partner(i64 %sum4, i32 8)
  %sum16 = call i64 @add_partner(i64 %sum8, i32 16)
  ret i64 %sum16
skip:
  ret i64 0 }

define ptx_kernel void @entry(ptr byval([$word_count x i64]) align 8 %words)
    "nvvm.reqntid"="$thread_count" "nvvm.minctasm"="$blocks_per_multiprocessor" {
  call void @simt_main(ptr %words)
  ret void }
""")


class LaunchShape(NamedTuple):
    """How a kernel occupies the GPU. It has no effect on the draws."""

    thread_count: int  # In a thread block: a multiple of 32, up to 1,024.
    blocks_per_multiprocessor: int  # It limits the registers and the shared memory of each.


def compile_ptx(ir_path: Path, parameters: Sequence[Parameter], shape: LaunchShape) -> Path:
    """Return the PTX file of a lowered kernel, specialized for `shape` and constant parameters."""

    @global_compiler_lock
    def create_ptx() -> bytes:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        architecture = "sm_{}{}".format(*MIN_COMPUTE_CAPABILITY)
        target = binding.Target.from_triple("nvptx64-nvidia-cuda")
        machine = target.create_target_machine(architecture, "+ptx70", opt=3)
        library = _LIBRARY.substitute(
            shape._asdict(),
            shared_integer_count=SHARED_INTEGER_COUNT,
            word_count=sum(parameter is None for parameter in parameters),
        )
        module = build_module(ir_path.read_text(), library, parameters, machine, is_gpu=True)
        return str(machine.emit_assembly(module)).encode()

    constants = [item.tolist() if isinstance(item, np.ndarray) else item for item in parameters]
    return get_cached_file(".ptx", (ir_path.name, constants, shape), create_ptx)
