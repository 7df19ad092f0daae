"""What the back end knows of each kind of CPU. A target is data; nothing else depends on its name."""

from dataclasses import dataclass, replace

from qfuse import ir

# In place of an intrinsic: LLVM makes the instruction from its definition.
FOUND_BY_LLVM = "definition"


@dataclass(frozen=True)
class Dot:
    """An instruction that adds to each 32-bit lane `group` products of neighbouring elements.

    That sentence is its portable definition too, which stands in where `intrinsic` is None. With `accumulates` false,
    the instruction gives only the sums, and an addition follows. Activations narrower than the weights widen first.
    """

    activation: ir.IntegerType | ir.FloatType
    weight: ir.IntegerType | ir.FloatType
    group: int
    intrinsic: str | None = None
    accumulates: bool = True
    # Whether the intrinsic takes the weights first, since only its last operand can be one lane of a register.
    weights_first: bool = False

    @property
    def name(self) -> str:
        return f"{self.activation}x{self.weight}"


@dataclass(frozen=True)
class Target:
    name: str
    # The LLVM features that its instructions need.
    features: frozenset[str]
    # 32-bit lanes in a vector, and how many vector registers there are.
    lanes: int
    registers: int
    # Channels that lie together in a blocked tensor.
    block: int
    # In order of preference.
    dots: tuple[Dot, ...]
    # The pattern of the intrinsics that narrow two vectors with saturation, within each 128 bits, or `FOUND_BY_LLVM`.
    packs: str | None = None
    # Whether `kernel.float_scale` is cheap: there is a fused multiply-add, and MXCSR sets its rounding.
    float_scale: bool = False
    # The intrinsic that picks bytes of a table, and how many of the table's bytes it reaches.
    byte_lookup: tuple[str, int] | None = None
    # Whether the intrinsics may be used. Otherwise their definitions run the same plan on any machine.
    native: bool = True
    # How the triples of its CPUs start. None if it suits any.
    architecture: str | None = None
    # The pattern of the intrinsics for a product's doubled high half, and for a shift that rounds.
    scales: str | None = None

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def piece(self) -> int:
        """The fewest channels worth computing together. Only with 512 bits do shuffles across pixels come cheap."""
        return 4 if self.lanes > 8 else self.lanes

    def dot(self, name: str) -> Dot:
        return next(dot for dot in self.dots if dot.name == name)

    def emulated(self) -> "Target":
        return replace(self, dots=tuple(replace(dot, intrinsic=None) for dot in self.dots), native=False)


_FLOAT = Dot(ir.F32, ir.F32, 1)
_AVX2 = frozenset({"avx2", "fma"})

PORTABLE = Target(
    "portable",
    frozenset(),
    4,
    16,
    8,
    (Dot(ir.I16, ir.I16, 2, accumulates=False), Dot(ir.UI8, ir.I16, 2, accumulates=False), _FLOAT),
)
AVX2 = Target(
    "avx2",
    _AVX2,
    8,
    16,
    16,
    (*(Dot(each, ir.I16, 2, "x86.avx2.pmadd.wd", accumulates=False) for each in (ir.I16, ir.UI8)), _FLOAT),
    "x86.avx2.{}",
    float_scale=True,
    byte_lookup=("x86.avx2.pshuf.b", 16),
    architecture="x86_64",
)
AVX_VNNI = replace(
    AVX2,
    name="avxvnni",
    features=_AVX2 | {"avxvnni"},
    dots=(Dot(ir.UI8, ir.I8, 4, "x86.avx512.vpdpbusd.256"), Dot(ir.I16, ir.I16, 2, "x86.avx512.vpdpwssd.256"), _FLOAT),
)
AVX512_VNNI = Target(
    "avx512vnni",
    _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"},
    16,
    32,
    16,
    (Dot(ir.UI8, ir.I8, 4, "x86.avx512.vpdpbusd.512"), Dot(ir.I16, ir.I16, 2, "x86.avx512.vpdpwssd.512"), _FLOAT),
    "x86.avx512.{}.512",
    float_scale=True,
    byte_lookup=("x86.avx512.pshuf.b.512", 16),
    architecture="x86_64",
)
AVX512_VBMI = replace(
    AVX512_VNNI,
    name="avx512vbmi",
    features=AVX512_VNNI.features | {"avx512vbmi"},
    byte_lookup=("x86.avx512.vpermi2var.qi.512", 128),
)
# A product of 16-bit elements that is added to 32 bits becomes `smlal`.
NEON = Target(
    "neon",
    frozenset({"neon"}),
    4,
    32,
    16,
    (Dot(ir.I16, ir.I16, 1), Dot(ir.I8, ir.I16, 1), Dot(ir.F32, ir.F32, 1, "fma.v4f32")),
    FOUND_BY_LLVM,
    architecture="aarch64",
    scales="aarch64.neon.{}.v4i32",
)
NEON_DOT = replace(
    NEON,
    name="neondot",
    features=NEON.features | {"dotprod"},
    dots=(Dot(ir.I8, ir.I8, 4, "aarch64.neon.sdot.v4i32.v16i8", weights_first=True), *NEON.dots),
)
# For CPUs without vectors and with little memory. A "vector" is a pair of scalar registers, and bytes stay bytes.
COMPACT = Target(
    "compact", frozenset(), 2, 6, 2, (*(Dot(each, each, 1, accumulates=False) for each in (ir.I8, ir.I16)), _FLOAT)
)

# From the best to the most common.
TARGETS = {
    target.name: target for target in (AVX512_VBMI, AVX512_VNNI, AVX_VNNI, AVX2, NEON_DOT, NEON, PORTABLE, COMPACT)
}

_CPUS = {
    AVX512_VBMI: "icelake-client icelake-server tigerlake rocketlake sapphirerapids emeraldrapids graniterapids "
    "znver4 znver5",
    AVX512_VNNI: "cascadelake cooperlake",
    AVX_VNNI: "alderlake raptorlake meteorlake arrowlake lunarlake pantherlake gracemont sierraforest",
    AVX2: "x86-64-v3 x86-64-v4 haswell broadwell skylake skylake-avx512 cannonlake znver1 znver2 znver3",
    PORTABLE: "generic x86-64 x86-64-v2 core2 nehalem westmere sandybridge ivybridge silvermont goldmont tremont",
    NEON_DOT: "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-a510 cortex-a520 cortex-a710 cortex-a715 "
    "cortex-a720 cortex-x1 cortex-x2 cortex-x3 cortex-x4 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 ampere1 "
    "apple-m1 apple-m2 apple-m3 apple-m4",
    NEON: "cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73",
    COMPACT: "cortex-m0 cortex-m0plus cortex-m3 cortex-m4 cortex-m7 cortex-m23 cortex-m33 cortex-m55 cortex-m85",
}
# LLVM's names of the CPUs that each target serves.
TARGET_OF_CPU = {cpu: target for target, cpus in _CPUS.items() for cpu in cpus.split()}
