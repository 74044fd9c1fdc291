"""The asynchronous tensor cores: WGMMA, tcgen05 and TMEM."""
