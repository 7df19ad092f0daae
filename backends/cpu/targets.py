"""What the back end knows of each kind of CPU. A target is data; nothing else depends on its name."""

from dataclasses import dataclass, replace
from typing import Literal

from qfuse import ir

# In place of an intrinsic: LLVM makes the instruction from its definition.
FOUND_BY_LLVM = "definition"


@dataclass(frozen=True)
class MatrixUnit:
    """Registers that each hold a matrix. One instruction adds a product of `rows` x `lanes` x `depth` to one of them.

    `codegen/matrices.py` has its layouts, set-up and definition. The times are nanoseconds on an Emerald Rapids.
    """

    rows: int = 16
    lanes: int = 16
    depth: int = 64
    # With fewer rows or a shorter depth it takes as long.
    product: float = 5.5
    # From the second-level cache, if each row starts a cache line; and otherwise.
    aligned_load: float = 6.8
    unaligned_load: float = 15
    store: float = 5.9
    configuration: float = 69
    # For comparison: the multiply-accumulates of its vectors in a nanosecond.
    vector_peak: float = 320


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
    # For AArch64, where a pixel's bytes are loaded a register at a time. `codegen/neon.py` tells what each one does.
    style: Literal["lane", "pairs", "matrix"] | None = None
    # If each sum is in a scalar register: LLVM's constraint for each that a tile may have.
    sum_registers: tuple[str, ...] = ()
    # Likewise for the pointers to the weights and to the activations.
    pointer_registers: tuple[str, str] = ("r", "r")
    # If it stands for a whole matrix of such sums. Only the generator `amx` takes it.
    unit: MatrixUnit | None = None
    # For x86's `vpmaddubsw`: how many steps are added up in 16 bits, and the `vpmaddwd` that then widens them. It is
    # exact only for the weights that `planning/bursts.py` tells of.
    burst: int = 0
    pair_adder: "Dot | None" = None

    @property
    def name(self) -> str:
        detail = "tiles" if self.unit else self.group if self.scalar_sums else self.style != "lane" and self.style
        suffix = f"/burst{self.burst}" if self.burst else f"/{detail}" if detail else ""
        return f"{self.activation}x{self.weight}{suffix}"

    def emulated(self) -> "Dot":
        plain = replace(self, intrinsic=None, pair_adder=self.pair_adder and self.pair_adder.emulated())
        return replace(plain, sum_registers=("r",) * self.scalar_sums, pointer_registers=("r", "r"))

    @property
    def scalar_sums(self) -> int:
        return len(self.sum_registers)

    @property
    def in_halves(self) -> bool:
        """Whether it takes two of Arm's `smlad`: one for a word's even bytes, widened, and one for its odd ones."""
        return bool(self.scalar_sums) and self.group == 4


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
    # x86's `vpackssdw` and its kin narrow two vectors with saturation, within each 128 bits. This is their intrinsics'
    # name, with {} for the instruction, or `FOUND_BY_LLVM`.
    packs: str | None = None
    # Whether `kernel.float_scale` is cheap: there is a fused multiply-add, and MXCSR sets its rounding.
    float_scale: bool = False
    # The intrinsic that picks bytes of a table, as `vpshufb` does, and how many of the table's bytes it reaches.
    byte_lookup: tuple[str, int] | None = None
    # Whether the intrinsics may be used. Otherwise their definitions run the same plan on any machine.
    native: bool = True
    # How the triples of its CPUs start. None if it suits any.
    architecture: str | None = None
    # Arm's `sqdmulh` and `sqrdmulh`, which give (a * b) >> 31: rounded down, and to the nearest.
    high_halves: tuple[str, str] | None = None
    # Arm's `srshl`, a shift that rounds to the nearest.
    rounding_shift: str | None = None
    # For a microcontroller: no cache to lay tensors out for, loads that must know their alignment, and slow floats.
    embedded: bool = False
    # For Thumb-1: a load reaches 31 bytes past its pointer, or none if it is signed, and no product has 64 bits.
    minimal: bool = False
    address_bits: int = 64

    @property
    def has_halves(self) -> bool:
        """Whether one instruction widens a vector of 16-bit floats."""
        return bool({"f16c", "neon"} & self.features)

    @property
    def has_fma(self) -> bool:
        return bool({"fma", "neon"} & self.features)

    @property
    def vector_bytes(self) -> int:
        return 4 * self.lanes

    @property
    def integer_scale(self) -> int:
        """How many low bits of a 32-bit product one instruction drops, or 0."""
        return 31 if self.high_halves else 32 * self.embedded

    @property
    def slack(self) -> int:
        """How many bytes the arena has after its last buffer, so that a load may run over."""
        return 0 if self.embedded else self.vector_bytes

    @property
    def piece(self) -> int:
        """The fewest channels worth computing together. Only with 512 bits do shuffles across pixels come cheap."""
        return 4 if self.lanes > 8 else self.lanes

    @property
    def matrix_dot(self) -> Dot | None:
        return next((dot for dot in self.dots if dot.unit), None)

    @property
    def wide_block(self) -> int:
        """Channels that lie together in a tensor that is blocked for the matrix unit."""
        return next((dot.unit.depth for dot in self.dots if dot.unit), self.block)

    def dot(self, name: str) -> Dot:
        return next(dot for dot in self.dots if dot.name == name)

    def emulated(self) -> "Target":
        return replace(self, dots=tuple(dot.emulated() for dot in self.dots), native=False)


_FLOAT = Dot(ir.F32, ir.F32, 1)
_AVX2 = frozenset({"avx2", "fma", "f16c"})


def _without_vnni(of_bytes: str, of_shorts: str) -> tuple[Dot, ...]:
    wide = [Dot(each, ir.I16, 2, of_shorts, accumulates=False) for each in (ir.I16, ir.UI8)]
    bursts = (
        Dot(ir.UI8, ir.I8, 4, of_bytes, accumulates=False, burst=burst, pair_adder=wide[0]) for burst in (8, 4, 2, 1)
    )
    return *bursts, *wide, _FLOAT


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
    _without_vnni("x86.avx2.pmadd.ub.sw", "x86.avx2.pmadd.wd"),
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
AVX512 = Target(
    "avx512",
    _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    16,
    32,
    16,
    _without_vnni("x86.avx512.pmaddubs.w.512", "x86.avx512.pmaddw.d.512"),
    "x86.avx512.{}.512",
    float_scale=True,
    byte_lookup=("x86.avx512.pshuf.b.512", 16),
    architecture="x86_64",
)
AVX512_VNNI = replace(
    AVX512,
    name="avx512vnni",
    features=AVX512.features | {"avx512vnni"},
    dots=(Dot(ir.UI8, ir.I8, 4, "x86.avx512.vpdpbusd.512"), Dot(ir.I16, ir.I16, 2, "x86.avx512.vpdpwssd.512"), _FLOAT),
)
AVX512_VBMI = replace(
    AVX512_VNNI,
    name="avx512vbmi",
    features=AVX512_VNNI.features | {"avx512vbmi"},
    byte_lookup=("x86.avx512.vpermi2var.qi.512", 128),
)
AMX = replace(
    AVX512_VBMI,
    name="amx",
    features=AVX512_VBMI.features | {"amx-tile", "amx-int8"},
    dots=(*AVX512_VBMI.dots, replace(AVX512_VBMI.dots[0], unit=MatrixUnit())),
)
# A product of 16-bit elements that is added to 32 bits becomes `smlal`.
_NEON_DOTS = (Dot(ir.I16, ir.I16, 1), Dot(ir.I8, ir.I16, 1), Dot(ir.F32, ir.F32, 1, "fma.v4f32"))
NEON = Target(
    "neon",
    frozenset({"neon"}),
    4,
    32,
    16,
    (Dot(ir.I8, ir.I8, 4, "aarch64.neon.saddlp.v4i32.v8i16", style="pairs"), *_NEON_DOTS),
    FOUND_BY_LLVM,
    architecture="aarch64",
    high_halves=("aarch64.neon.sqdmulh.v4i32", "aarch64.neon.sqrdmulh.v4i32"),
    rounding_shift="aarch64.neon.srshl.v4i32",
)
NEON_DOT = replace(
    NEON,
    name="neondot",
    features=NEON.features | {"dotprod"},
    dots=(Dot(ir.I8, ir.I8, 4, "aarch64.neon.sdot.v4i32.v16i8", style="lane"), *_NEON_DOTS),
)
NEON_MATRIX = replace(
    NEON_DOT,
    name="neonmatrix",
    features=NEON_DOT.features | {"i8mm"},
    dots=(Dot(ir.I8, ir.I8, 8, "aarch64.neon.smmla.v4i32.v16i8", style="matrix"), *NEON_DOT.dots),
)
# For CPUs without vectors and with little memory. Bytes stay bytes.
_ONE_AT_A_TIME = (*(Dot(each, each, 1, accumulates=False) for each in (ir.I8, ir.I16)), _FLOAT)
COMPACT = Target(
    "compact", frozenset(), 1, 14, 1, (Dot(ir.I8, ir.I8, 1, sum_registers=("r",) * 8), *_ONE_AT_A_TIME), embedded=True
)
# Most instructions of the Cortex-M0 and M23 reach only eight registers.
THUMB1 = replace(
    COMPACT,
    name="thumb1",
    registers=8,
    dots=(
        Dot(ir.UI8, ir.I8, 1, sum_registers=("r",) * 4),
        Dot(ir.UI8, ir.I8, 1, accumulates=False),
        *_ONE_AT_A_TIME[1:],
    ),
    minimal=True,
)
RISCV = replace(
    COMPACT, name="riscv", registers=27, dots=(Dot(ir.I8, ir.I8, 1, sum_registers=("r",) * 16), *_ONE_AT_A_TIME)
)
DSP = replace(
    COMPACT,
    name="dsp",
    features=frozenset({"dsp"}),
    dots=(
        Dot(
            ir.I8,
            ir.I8,
            4,
            "arm.smlad",
            sum_registers=tuple(f"{{r{number}}}" for number in range(4, 12)),
            pointer_registers=("{r12}", "{lr}"),
        ),
        *_ONE_AT_A_TIME,
    ),
    architecture="thumb",
)
# Helium's `vmladava` adds to a scalar register, and only to one of the eight even ones.
HELIUM = Target(
    "helium",
    frozenset({"mve"}),
    4,
    8,
    4,
    (Dot(ir.I8, ir.I8, 16, "arm.mve.vmldava.v16i8", sum_registers=("^Te",) * 8), *_ONE_AT_A_TIME),
    architecture="thumb",
    high_halves=("arm.mve.vqdmulh.v4i32", "arm.mve.vqrdmulh.v4i32"),
    embedded=True,
)

# From the best to the most common.
_LARGE = (AMX, AVX512_VBMI, AVX512_VNNI, AVX512, AVX_VNNI, AVX2, NEON_MATRIX, NEON_DOT, NEON, PORTABLE)
TARGETS = {target.name: target for target in (*_LARGE, HELIUM, DSP, COMPACT, RISCV, THUMB1)}

_CPUS = {
    AMX: "sapphirerapids emeraldrapids graniterapids",
    AVX512_VBMI: "icelake-client icelake-server tigerlake rocketlake znver4 znver5",
    AVX512_VNNI: "cascadelake cooperlake",
    AVX512: "x86-64-v4 skylake-avx512 cannonlake",
    AVX_VNNI: "alderlake raptorlake meteorlake arrowlake lunarlake pantherlake gracemont sierraforest",
    AVX2: "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3",
    PORTABLE: "generic x86-64 x86-64-v2 core2 nehalem westmere sandybridge ivybridge silvermont goldmont tremont",
    NEON_MATRIX: "cortex-a510 cortex-a520 cortex-a710 cortex-a715 cortex-a720 cortex-x2 cortex-x3 cortex-x4 "
    "neoverse-n2 neoverse-v1 neoverse-v2 ampere1 apple-m2 apple-m3 apple-m4",
    NEON_DOT: "cortex-a55 cortex-a75 cortex-a76 cortex-a77 cortex-a78 cortex-x1 neoverse-n1 apple-m1",
    NEON: "cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73",
    HELIUM: "cortex-m52 cortex-m55 cortex-m85",
    DSP: "cortex-m4 cortex-m7 cortex-m33 cortex-m35p",
    COMPACT: "cortex-m3",
    RISCV: "sifive-e31",
    THUMB1: "cortex-m0 cortex-m0plus cortex-m1 cortex-m23",
}
# LLVM's names of the CPUs that each target serves.
TARGET_OF_CPU = {cpu: target for target, cpus in _CPUS.items() for cpu in cpus.split()}
