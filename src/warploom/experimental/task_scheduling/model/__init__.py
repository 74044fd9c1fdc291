"""Tasks, pipelines and schedules as plain data, which the verifier and the emitter both read."""
