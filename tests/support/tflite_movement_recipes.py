"""The recipes of the operators that move, index or resample data."""

import numpy as np

from tests.support.tflite_builder import constant
from tests.support.tflite_recipe_table import ints, recipe


@recipe("SQUEEZE")
def squeeze(name, sampler, x):
    ones = tuple(axis - 4 * sampler.chance(0.5) for axis, size in enumerate(x.shape) if size == 1)
    return sampler.apply(name, [x], x, squeeze_dims=ones[: sampler.size(0, 1)])


@recipe("EXPAND_DIMS")
def expand_dims(name, sampler, x):
    return sampler.apply(name, [x, ints(sampler.size(-5, 4))], x)


@recipe("TRANSPOSE")
def transpose(name, sampler, x):
    return sampler.apply(name, [x, ints(sampler.rng.permutation(4))], x)


@recipe("REVERSE_V2")
def reverse(name, sampler, x):
    return sampler.apply(name, [x, ints([sampler.size(0, 3)])], x)


@recipe("BROADCAST_TO")
def broadcast_to(name, sampler, x):
    return sampler.apply(name, [x, ints([2, *(3 if size == 1 else size for size in x.shape)])], x)


@recipe("TILE")
def tile(name, sampler, x):
    return sampler.apply(name, [x, ints(sampler.rng.integers(1, 3, 4))], x)


@recipe("PAD PADV2", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def pad(name, sampler, x):
    fill = [constant(sampler.size(0, 99), x.dtype, scale=x.scale, zero_point=x.zero_point)] * (name == "PADV2")
    return sampler.apply(name, [x, ints(sampler.rng.integers(0, 3, (4, 2))), *fill], x)


@recipe("MIRROR_PAD", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def mirror_pad(name, sampler, x):
    symmetric = sampler.chance(0.5)
    amounts = [sampler.rng.integers(0, min(size + symmetric, 4), 2) for size in x.shape]
    return sampler.apply(name, [x, ints(amounts)], x, mode="SYMMETRIC" if symmetric else "REFLECT")


@recipe("SLICE")
def slice_(name, sampler, x):
    begin = sampler.rng.integers(0, x.shape)
    sizes = [sampler.pick(-1, sampler.size(1, rest)) for rest in x.shape - begin]
    return sampler.apply(name, [x, ints(begin), ints(sizes)], x)


@recipe("STRIDED_SLICE")
def strided_slice(name, sampler, x):
    count = sampler.size(1, 4)
    shape, masks = np.array(x.shape[:count]), dict(begin_mask=sampler.size(0, 15), end_mask=sampler.size(0, 15))
    steps, begin = sampler.rng.choice([1, 1, 2, 3, -1, -2], count), sampler.rng.integers(0, shape)
    end = begin + steps * sampler.rng.integers(1, 9, count)
    end = np.where(end < 0, -shape - 1, end)
    kind = sampler.pick("shrink_axis_mask", "new_axis_mask", "ellipsis_mask", None)
    if kind == "shrink_axis_mask":
        masks[kind] = sum(1 << axis for axis in range(count) if steps[axis] == 1)
    elif kind:
        masks[kind] = 1 << (count - 1)
    return sampler.apply(name, [x, ints(begin - shape * sampler.chance(0.3)), ints(end), ints(steps)], x, **masks)


@recipe("SPLIT", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def split(name, sampler, x):
    axis = sampler.size(-4, 3)
    count = next((count for count in (4, 3, 2) if x.shape[axis] % count == 0), 1)
    return sampler.apply(name, [ints(axis), x], x, count=count, num_splits=count)


@recipe("SPLIT_V", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def split_v(name, sampler, x):
    axis = sampler.size(-4, 3)
    sizes = [sampler.size(1, x.shape[axis] - 1), -1] if x.shape[axis] > 1 else [1]
    return sampler.apply(name, [x, ints(sizes), ints(axis)], x, count=len(sizes), num_splits=len(sizes))


@recipe("UNPACK", only=["float32", "int8", "uint8", "int16", "int32", "bool"])
def unpack(name, sampler, x):
    axis = int(np.argmin(x.shape[1:])) - 3
    return sampler.apply(name, [x], x, count=x.shape[axis], num=x.shape[axis], axis=axis)


@recipe("PACK", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def pack(name, sampler, x):
    return sampler.apply(name, [x, sampler.input(x.shape, like=x)], x, values_count=2, axis=sampler.size(-5, 4))


@recipe("CONCATENATION")
def concatenation(name, sampler, x):
    axis, shape = sampler.pick(-1, 3, 2, 1, 0), list(x.shape)
    shape[axis] = sampler.size(1, 9)
    other = sampler.input(shape, like=None if x.dtype == np.uint8 else x)
    return sampler.apply(name, [x, other, *[x] * sampler.chance(0.3)], x, axis=axis)


@recipe("SPACE_TO_DEPTH DEPTH_TO_SPACE", only=["float32", "int8", "uint8", "int32", "int64"])
def regroup_depth(name, sampler, _x):
    block = sampler.size(1, 3)
    x = sampler.input((2, 2 * block, 3 * block, block**2 * sampler.size(1, 3)))
    return sampler.apply(name, [x], x, block_size=block)


@recipe("SPACE_TO_BATCH_ND BATCH_TO_SPACE_ND", only=["float32", "int8", "uint8", "int16", "int32", "int64"])
def regroup_batch(name, sampler, _x):
    axes = sampler.size(1, 2)
    block, amounts = sampler.rng.integers(1, 4, axes), sampler.rng.integers(0, 2, (axes, 2))
    x = sampler.input((2 * block.prod(), *(4 * block - amounts.sum(1)), sampler.size(1, 5)))
    return sampler.apply(name, [x, ints(block), ints(amounts if name.startswith("SPACE") else amounts // [1, 2])], x)


@recipe("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(name, sampler, x):
    size = sampler.pick(np.multiply(x.shape[1:3], 2), sampler.rng.integers(1, 20, 2))
    mode = sampler.pick(dict(align_corners=True), dict(half_pixel_centers=True), dict(align_corners=False))
    return sampler.apply(name, [x, ints(size)], x, **mode)


@recipe("GATHER")
def gather(name, sampler, x):
    axis = sampler.size(0, 3)
    shared = sampler.size(0, min(axis, 1))
    shape = (*x.shape[:shared], *sampler.pick((), (3,), (2, 2)))
    indices = sampler.input(shape, sampler.pick(np.int32, np.int64), limits=(0, x.shape[axis] - 1))
    return sampler.apply(name, [x, indices], x, axis=axis, batch_dims=shared)


@recipe("GATHER_ND")
def gather_nd(name, sampler, _x):
    x = sampler.input((3, 4, 5))
    return sampler.apply(name, [x, sampler.input((2, 3, sampler.size(1, 3)), np.int32, limits=(0, 2))], x)


@recipe("EMBEDDING_LOOKUP", only=["float32", "int8"])
def embedding_lookup(name, sampler, x):
    values = sampler.rng.integers(-127, 128, (9, sampler.size(1, 20)))
    scales = sampler.rng.uniform(0.01, 0.1, sampler.pick(1, 9))
    table = constant(values, np.int8, scale=scales) if x.scale else constant(values, np.float32)
    return sampler.apply(name, [sampler.input((5,), np.int32, limits=(0, 8)), table], dtype=np.float32)


@recipe("ONE_HOT", only=["float32", "int32", "int64", "bool"])
def one_hot(name, sampler, x):
    indices = sampler.input((3, 4), np.int32, limits=(-1, 5))
    return sampler.apply(name, [indices, ints(5), constant(7, x.dtype), constant(0, x.dtype)], axis=sampler.size(-1, 2))


@recipe("DYNAMIC_UPDATE_SLICE", only=["float32", "int8", "int32", "int64", "bool"])
def dynamic_update_slice(name, sampler, x):
    update = sampler.input(sampler.rng.integers(1, np.add(x.shape, 1)), like=x)
    return sampler.apply(name, [x, update, sampler.input((4,), np.int32, limits=(-2, 9))], x)


@recipe("SHAPE")
def shape_of(name, sampler, x):
    return sampler.apply(name, [x], dtype=np.int32, out_type="INT32")


@recipe("RANK")
def rank_of(name, sampler, x):
    return sampler.apply(name, [x], dtype=np.int32)


@recipe("BROADCAST_ARGS")
def broadcast_args(name, sampler, x):
    return sampler.apply(name, [constant([3, 1, sampler.size(1, 9)], x.dtype), constant([4, 1], x.dtype)])


@recipe("FILL", only=["float32", "int8", "int16", "int32", "int64", "bool"])
def fill(name, sampler, x):
    return sampler.apply(name, [ints(x.shape), sampler.input((), like=x)], x)


@recipe("RANGE")
def range_(name, sampler, x):
    bounds = sampler.pick((0, 10, 1), (3.5, 17, 2.25), (9, -4, -3))
    return sampler.apply(name, [constant(bound, x.dtype) for bound in bounds])
