"""CPU tensors that say that they are on the fake driver's first GPU, which never reads them."""

import torch


class OnFakeGpu(torch.Tensor):
    """Its views are on that GPU too."""

    is_cpu, is_cuda, device = False, True, torch.device("cuda:0")

    def get_device(self):
        return 0


class _Plain(OnFakeGpu):
    """It overrides no function of torch, so calls take it as they take a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @property
    def T(self):
        return on_fake_gpu(self.t())

    @property
    def mT(self):
        return on_fake_gpu(self.transpose(-2, -1))

    def contiguous(self):
        return on_fake_gpu(super().contiguous())

    def flatten(self, *modes):
        return on_fake_gpu(super().flatten(*modes))

    def detach(self):
        return on_fake_gpu(super().detach())

    def as_strided(self, *layout):
        return on_fake_gpu(super().as_strided(*layout))

    def new_empty_strided(self, *args, **options):
        return on_fake_gpu(super().new_empty_strided(*args, **options))

    def new_empty(self, *args, **options):
        return on_fake_gpu(super().new_empty(*args, **options))


def on_fake_gpu(tensor):
    return tensor.as_subclass(_Plain)
