"""The operations that go with GEMMs. Each module has one's call, arguments and operator."""
