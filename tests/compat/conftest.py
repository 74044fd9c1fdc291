from warploom import compat

compat.install()
