#pragma once

#include <string>
#include <utility>
#include <vector>

#include "measure/contender.h"
#include "measure/data.h"
#include "peers/onednn_problem.h"

namespace ranvier::bench::onednn {

using Arguments = std::vector<dnnl_exec_arg_t>;

/// Through the C API, which spares oneDNN the C++ wrapper's allocation.
void execute(const dnnl::primitive& primitive, const dnnl::stream& stream,
             const Arguments& arguments);

/// Primitives that run one after another, on a case's tensors where they lie.
class Sequence final : public Contender {
 public:
  Sequence(const Case& c, const Data& data, const dnnl::engine& engine);

  std::string method() const override { return method_; }
  void run() override;
  const Tensor& result() override;

  const dnnl::engine& engine() const { return engine_; }
  const dnnl::memory& output() const { return output_memory_; }
  const Data& data() const { return data_; }
  const Tensor& tensor(std::size_t input) const { return data_.inputs[input]; }
  /// Empty if that input is left out.
  dnnl::memory input(std::size_t position) const;
  /// Someone else's memory, which is only read.
  dnnl::memory wrap(const Desc& desc, const void* data) const;
  dnnl::memory allocate(const Desc& desc);
  /// A copy in another layout, made now.
  dnnl::memory packed(dnnl::memory from, const Desc& wanted);

  /// Adds a primitive, and gives it those of `arguments` that are not empty.
  void append(const dnnl::primitive_desc_base& description,
              const std::vector<std::pair<int, dnnl::memory>>& arguments);
  /// Gives the last primitive one more.
  void bind(int argument, const dnnl::memory& memory);

 private:
  struct Stage {
    dnnl::primitive primitive;
    Arguments arguments;
  };

  const Data& data_;
  dnnl::engine engine_;
  dnnl::stream stream_;
  Tensor output_;
  dnnl::memory output_memory_;
  std::string method_;
  std::vector<Stage> stages_;
  std::vector<Buffer> buffers_;
  std::vector<dnnl::memory> memories_;
};

/// Appends the primitives of a kind, with `attr` on the last. Throws `dnnl::error` if oneDNN has
/// none.
using Recipe = void (*)(Sequence& sequence, const Case& c, const dnnl::primitive_attr& attr);

/// Null for a kind that is not made of a sequence.
Recipe recipe_for(const Kind* kind);
void append_recurrent(Sequence& sequence, const Case& c, const dnnl::primitive_attr& attr);
void append_gradient(Sequence& sequence, const Case& c, const dnnl::primitive_attr& attr);

// What a layer's two passes share.
dnnl::algorithm algorithm_of(Operator op);
dnnl::algorithm resampling_algorithm(const Case& c);
dnnl::normalization_flags norm_flags(const Case& c);
Desc slopes_desc(const Case& c);

/// The case with its epilogue as post-ops, or else as primitives of their own.
std::unique_ptr<Contender> make_sequence(const Case& c, const Data& data,
                                         const dnnl::engine& engine, bool fused);

/// Attention, through the Graph API.
std::unique_ptr<Contender> make_attention(const Case& c, const Data& data,
                                          const dnnl::engine& engine);

}  // namespace ranvier::bench::onednn
