from runtime.conftest import fresh_driver, gpu  # noqa: F401
