"""The epilogue: from accumulators in registers to the result in global memory."""
