from qfuse.dialects.arith.ops_spec import SPEC as arith
from qfuse.dialects.hlo.declarations import ELEMENTWISE
from qfuse.dialects.hlo.mhlo_ops_spec import SPEC as mhlo
from qfuse.tools.tblgen.rules import Rule, Rules, variables
from qfuse.tools.tblgen.source import Module

loops, movement, control = (
    Module(f"qfuse.transforms.legalize.hlo.{name}") for name in ("loops", "movement", "control")
)
tensors = Module("qfuse.dialects.tensor.builders")
op, x = variables("op x")
MOVES = ("iota", "reshape", "transpose", "broadcast_in_dim", "reverse", "slice", "pad", "concatenate", "gather")

SPEC = Rules(
    "The lowering of the other mhlo ops.",
    [
        *(
            Rule(f"empty_{name}", match=mhlo.ops[name]()[op], when=loops.is_empty(op), to=loops.nothing(op))
            for name in (*ELEMENTWISE, *MOVES, "dynamic_slice", "dynamic_update_slice")
        ),
        Rule("constant", match=mhlo.constant(value=x), to=arith.constant(value=x)),
        Rule("regroup_bits", match=mhlo.bitcast_convert()[op], when=loops.changes_width(op), to=loops.regroup_bits(op)),
        *(Rule(f"map_{name}", match=mhlo.ops[name]()[op], to=loops.map_elements(op)) for name in ELEMENTWISE),
        Rule("iota", match=mhlo.iota()[op], to=loops.iota(op)),
        Rule("reshape", match=mhlo.reshape(x)[op], to=tensors.reshape(x, op.result.shape)),
        Rule("transpose", match=mhlo.transpose()[op], to=movement.rearrange(op)),
        Rule("broadcast", match=mhlo.broadcast_in_dim()[op], to=movement.rearrange(op)),
        Rule("reverse", match=mhlo.reverse()[op], to=movement.reverse(op)),
        Rule("slice", match=mhlo.slice()[op], to=movement.static_slice(op)),
        Rule("pad", match=mhlo.pad()[op], to=movement.pad(op)),
        Rule("concatenate", match=mhlo.concatenate()[op], to=movement.concatenate(op)),
        Rule("dynamic_slice", match=mhlo.dynamic_slice()[op], to=movement.dynamic_slice(op)),
        Rule("dynamic_update_slice", match=mhlo.dynamic_update_slice()[op], to=movement.dynamic_update_slice(op)),
        Rule("gather", match=mhlo.gather()[op], to=movement.gather(op)),
        Rule("loop", match=mhlo.ops["while"]()[op], to=control.loop(op)),
        Rule("branch", match=mhlo.ops["if"]()[op], to=control.branch(op)),
        Rule("switch", match=mhlo.case()[op], to=control.switch(op)),
    ],
)
