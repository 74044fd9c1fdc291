"""The hardware's formats and limits, which the compiler, the runtime and the simulator share."""
