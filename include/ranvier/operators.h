#pragma once

// One call for each operator, with PyTorch's meaning. Each returns a new tensor. To write into
// your own, to give an epilogue its operands or to get pooling's indices, call `run`.

#include "ranvier/calls/axes.h"
#include "ranvier/calls/elementwise.h"
#include "ranvier/calls/images.h"
#include "ranvier/calls/movement.h"
#include "ranvier/calls/norms.h"
#include "ranvier/calls/product_gradients.h"
#include "ranvier/calls/products.h"
#include "ranvier/calls/quantized.h"
