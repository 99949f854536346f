"""Neural-network primitives, with the names and meaning of torch.nn.functional."""

# Each module's `__all__` says what it adds.
# ruff: noqa: F403

from ranvier import onnx as onnx
from ranvier._activations import *
from ranvier._arrays import Blocked as Blocked
from ranvier._attention import *
from ranvier._conv_backward import *
from ranvier._conv_transpose import *
from ranvier._core import Accumulate as Accumulate
from ranvier._core import Activation as Activation
from ranvier._core import Quantization as Quantization
from ranvier._core import __version__ as __version__
from ranvier._elementwise import *
from ranvier._image_gradients import *
from ranvier._layers import *
from ranvier._movement import *
from ranvier._native import candidates as candidates
from ranvier._norm_gradients import *
from ranvier._norms import *
from ranvier._pooling import *
from ranvier._products import *
from ranvier._quantized import *
from ranvier._quantized_layers import *
from ranvier._recurrent import *
from ranvier._reductions import *
from ranvier._reorder import *
from ranvier._resampling import *
from ranvier._settings import *
from ranvier._softmax import *
