"""What im2col and col2im have beyond the calls that every function is put through."""

from functools import partial

import jax
import pytest
from jax import export

import gradkit
import gradkit.jax as gk
from support import assert_same_bits, normal

WINDOW = {"kernel_size": (2, 3), "padding": (1, 0), "stride": (1, 2)}


def test_each_is_the_others_transpose():
    x = normal((2, 3, 5, 7))
    to_columns = partial(gk.im2col, **WINDOW)
    to_image = partial(gk.col2im, output_size=(5, 7), **WINDOW)
    columns = normal(to_columns(x).shape, seed=1)
    assert_same_bits(jax.linear_transpose(to_columns, x)(columns), to_image(columns))
    assert_same_bits(jax.linear_transpose(to_image, columns)(x), to_columns(x))


def test_one_exported_program_serves_images_of_any_size():
    def there_and_back(module, x):
        return module.col2im(module.im2col(x, **WINDOW), x.shape[2:], **WINDOW)

    shape = export.symbolic_shape("n, c, h + 2, w + 3")
    anything = [export.DisabledSafetyCheck.custom_call("gradkit")]
    exporter = export.export(jax.jit(partial(there_and_back, gk)), disabled_checks=anything)
    program = exporter(jax.ShapeDtypeStruct(shape, "float32"))
    for x in normal((2, 3, 5, 7)), normal((1, 2, 9, 4)):
        assert_same_bits(program.call(x), there_and_back(gradkit, x))


def test_a_wrong_column_count_is_refused_while_tracing():
    with pytest.raises(ValueError, match=r"^col2im: columns has shape \(4, 3\); expected \(4, 4\)"):
        jax.eval_shape(lambda columns: gk.col2im(columns, 3, 2), normal((4, 3)))
