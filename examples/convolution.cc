// Finds the vertical edge in a small image, with a convolution and a fused ReLU.

#include <ranvier/ranvier.h>
#include <algorithm>
#include <array>
#include <iostream>

int main() {
  const float image[] = {0, 0, 0, 1, 1, 1,  //
                         0, 0, 0, 1, 1, 1,  //
                         0, 0, 0, 1, 1, 1};
  const float sobel[] = {-1, 0, 1,  //
                         -2, 0, 2,  //
                         -1, 0, 1};

  const ranvier::Tensor edges =
      ranvier::conv2d({image, {1, 1, 3, 6}}, {sobel, {1, 1, 3, 3}}, /*bias=*/{},
                      {.activation = ranvier::Activation::relu});

  std::cout << to_string(edges.desc()) << ':';
  for (const float value : edges.values()) std::cout << ' ' << value;
  std::cout << '\n';
  return std::ranges::equal(edges.values(), std::array{0.0F, 4.0F, 4.0F, 0.0F}) ? 0 : 1;
}
