"""warploom: the CuTe kernel language in pure Python."""
