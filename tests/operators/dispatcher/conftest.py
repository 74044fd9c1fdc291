from runtime.conftest import cache_folder, fresh_driver, gpu, torch_blocks, torch_streams  # noqa: F401
