from qfuse.tools.tblgen.rules import Rule, Rules, variables
from toy.ops_spec import SPEC as toy

(x,) = variables("x")

SPEC = Rules("Identities of the toy dialect.", [Rule("flip_twice", match=toy.flip(toy.flip(x)), to=x)])
