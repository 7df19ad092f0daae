from qfuse.dialects.tfl.ops_spec import SPEC as tfl
from qfuse.dialects.tosa.ops_spec import SPEC as tosa
from qfuse.tools.tblgen.rules import Rule, Rules, variables

(value,) = variables("value")

SPEC = Rules(
    "The tfl ops that have no definition to be lowered by.",
    [Rule("constant", match=tfl.pseudo_const(value=value), to=tosa.const(values=value))],
)
