"""Declares the HLO ops that qfuse does not run."""

from qfuse.tools.tblgen.ops import AnyType, Op, Variadic
from qfuse.tools.tblgen.source import Module

support, syntax = Module("qfuse.dialects.hlo.support"), Module("qfuse.dialects.hlo.syntax")

# By their number of regions.
UNSUPPORTED = (
    "after_all all_gather all_to_all batch_norm_grad batch_norm_training cholesky collective_broadcast "
    "collective_permute complex create_token einsum fft imag infeed outfeed "
    "partition_id real recv reduce_precision replica_id rng rng_bit_generator send "
    "set_dimension_size torch_index_select triangular_solve",
    "all_reduce collective_reduce map reduce_scatter",
    "select_and_scatter",
)


def unsupported_ops(*by_region_count: str) -> list[Op]:
    """Ops that are known only so that reading one can refuse all of them at once."""
    return [
        Op(
            name,
            "Not supported.",
            operands=dict(inputs=Variadic(AnyType)),
            results=dict(outputs=Variadic(AnyType)),
            regions=["first", "second"][:count],
            syntax=(support.refuse_text, syntax.print_compact),
            verify=support.refuse,
        )
        for count, names in enumerate(by_region_count)
        for name in names.split()
    ]
