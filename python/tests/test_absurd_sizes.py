"""Absurd sizes raise at once, or give a small result, in a process with little memory."""

from support import run_python

# `wide(...)` repeats one element, and so has any shape at no cost.
CALLS = """
rv.conv2d(x, w, stride=n, padding=n)
rv.conv2d(x, w, dilation=n, padding='same')
rv.conv2d(x, w, groups=n)
rv.conv2d(wide(n, 4, 6, 6), w)
rv.conv2d(wide(0, 4, n, 6), w)
rv.Conv2d(w, stride=n, padding=(n, 0))(x)
rv.Conv2d(wide(n, 4, 3, 3))(x)
rv.conv_transpose2d(x, w, stride=n, output_padding=n - 1)
rv.conv_transpose2d(x, w, dilation=n, padding=n)
rv.conv_backward_data(x, w, (n, 6), stride=(n // 6 + 1, 1), padding=1)
rv.conv_backward_weights(x, x, (n, 3), padding=(n // 2, 1))
rv.quantized_conv2d(x.astype('u1'), w.astype('i1'), stride=n, padding=n)
rv.matmul(wide(n, 4), wide(4, 4))
rv.matmul(wide(4, 0), wide(0, n))
rv.matmul(wide(0, n), wide(n, 0))
rv.Linear(wide(0, n))(wide(2, n))
rv.weight_only_linear(wide(1, 16), np.ones((1, 16), 'i1'), wide(1, 1), group_size=n)
rv.scaled_dot_product_attention(x, x, x, is_causal=True, causal_offset=n)
rv.scaled_dot_product_attention(wide(1, n, 4), x[0, :1, :, :4], x[0, :1])
rv.max_pool2d(x, n, padding=n // 2)
rv.max_pool2d(x, 2, stride=n, dilation=n, padding=n // 2)
rv.avg_pool2d(x, n, stride=1, padding=n // 2, divisor_override=n)
rv.adaptive_avg_pool2d(x, (n, 1))
rv.adaptive_avg_pool_backward(x, (n, 6), 6)
rv.interpolate(x, size=(n, 1), mode='bicubic')
rv.interpolate(x, scale_factor=float(n), mode='bilinear', antialias=True)
rv.interpolate(wide(0, 1, n), size=3, mode='area')
rv.interpolate_backward(x, (n, 6), size=6, mode='bilinear')
rv.pad(x, (n, 0))
rv.pad(x, (n, -n), mode='replicate')
rv.tile(x, (n, 1))
rv.tile(x, (n, 0))
rv.roll(x, n, 2)
rv.pixel_shuffle(x, n)
rv.pixel_unshuffle(wide(1, 1, 0, 0), n)
rv.channel_shuffle(x, n)
rv.cat([wide(n, 4)] * 3)
rv.cat([wide(n, 0)] * 3, 1)
rv.embedding_backward(x[0, 0], np.zeros(6, 'i8'), n)
rv.index_select(wide(2, n), 0, np.zeros(2, 'i8'))
rv.layer_norm(x, n)
rv.layer_norm_backward(wide(n, 0), wide(n, 0), 0)
rv.group_norm(x, n)
rv.group_norm_backward(wide(n, 4, 0), wide(n, 4, 0), 2)
rv.local_response_norm(x, n)
rv.softmax(wide(n, 0), 1)
rv.sum(wide(n, 0), 0)
rv.sum(wide(n, 0), 1)
rv.cumsum(x, n)
rv.add(wide(n, 1), wide(1, n))
rv.relu(wide(n))
rv.rnn_tanh(x[0], None, [x[0, 0], x[0, 0]], False, n)
rv.rnn_tanh(wide(n, 0, 6), None, [x[0, 0], x[0, 0]], False, 1)
rv.RNN([x[0, 0], x[0, 0]], num_layers=n, bias=False)
"""

CHILD = """
import re, resource
pages = int(open('/proc/self/statm').read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**28,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
x, w = np.ones((1, 4, 6, 6), 'f4'), np.ones((4, 4, 3, 3), 'f4')
def wide(*shape):
    return np.broadcast_to(np.float32(1), shape)
for call in CALLS:
    for n in (2**31 + 1, 2**40, 2**52, 2**56, 2**63 - 1, 2**64, -(2**63)):
        print(call, 'with', n, flush=True)
        try:
            eval(call)
        except MemoryError as error:
            assert re.fullmatch('no memory for [0-9]{9,} bytes', str(error))
        except ValueError:
            pass
"""


def test_absurd_sizes():
    calls = CALLS.strip().splitlines()
    result = run_python(f"CALLS = {calls}\n{CHILD}", RANVIER_NUM_THREADS="1")
    tried = result.stdout.splitlines()
    assert result.returncode == 0, f"{tried[-1:]}: {result.stderr}"
    assert len(tried) == 7 * len(calls)
