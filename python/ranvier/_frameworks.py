"""What PaddlePaddle's and MXNet's tensors need beyond DLPack.

A `lend` function returns the object whose memory a call uses. Its ValueError ends a sentence that
starts with the argument's name.
"""

from typing import Any

_NO_GRADIENTS = "and Ranvier gives gradients only to PyTorch"


def lend_paddle(paddle: Any, tensor: Any, writes: bool, refuses_autograd: bool) -> object:
    """Return `tensor` with no place in autograd, which DLPack cannot carry."""
    if not tensor.is_dense():
        raise ValueError("is sparse or distributed, not a strided tensor in memory")
    if tensor.stop_gradient:
        return tensor
    if refuses_autograd and paddle.is_grad_enabled():
        raise ValueError(
            f"needs a gradient, {_NO_GRADIENTS}; "
            "call it under paddle.no_grad(), or pass tensor.detach()"
        )
    return tensor.detach()


def lend_mxnet(mxnet: Any, array: Any, writes: bool, refuses_autograd: bool) -> object:
    """Return a DLPack capsule of `array`, once MXNet's engine has finished with it."""
    # MXNet does not tell whether an array is part of what it records.
    if refuses_autograd and mxnet.autograd.is_recording():
        raise ValueError(
            f"is used while autograd records, {_NO_GRADIENTS}; call it under mxnet.autograd.pause()"
        )
    try:
        # A pending operator that only reads a weight can go on to repack it in place. So wait for
        # the readers as a writer would, and then for whatever they started.
        array.to_dlpack_for_write()
        return array.to_dlpack_for_read()
    except mxnet.MXNetError as error:
        if "MKLDNN data" not in str(error):
            raise
    # The array is in one of oneDNN's blocked layouts, and MXNet does not tell which.
    if writes:
        raise ValueError("is in a layout that only MXNet knows; write to its copy() instead")
    return array.copy().to_dlpack_for_read()


def adopt_mxnet(mxnet: Any, like_numpy: bool, capsule: object) -> object:
    """Return the tensor in `capsule` as an array of `mxnet.np`, or else of `mxnet.nd`."""
    array = mxnet.nd.from_dlpack(capsule)
    if like_numpy:
        return array.as_np_ndarray()
    # To `mxnet.nd`, rank 0 means an unknown shape.
    return array if array.shape or mxnet.is_np_shape() else array.reshape(1)
