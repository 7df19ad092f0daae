from qfuse.tools.tblgen.passes import Option, Pass, Passes
from qfuse.tools.tblgen.source import Module

PACKAGE = "qfuse.transforms.legalize.tosa"

SPEC = Passes(
    "Passes that check and lower the TOSA dialect.",
    [
        Pass(
            "tosa-attach-target",
            "Record on the module the TOSA version, level, profiles and extensions that it may use.",
            Module(f"{PACKAGE}.target").attach_target,
            anchor="builtin.module",
            options={
                "specification_version": Option("1.0", "1.0 or 1.1.draft."),
                "level": Option("8k", "8k or none."),
                "profiles": Option((), "Any of pro_int and pro_fp.", str),
                "extensions": Option((), "Such as int16, bf16, dynamic and doubleround.", str),
            },
        ),
        Pass(
            "tosa-validate",
            "Check that each TOSA operator keeps to the module's target.",
            Module(f"{PACKAGE}.validate").validate,
            anchor="builtin.module",
            options={
                "strict-op-spec-alignment": Option(False, "Also check profiles, extensions and the flags of rescale."),
                "allow-invalid-op-datatype-combinations": Option(False, "Accept types that no profile combines."),
            },
        ),
        Pass(
            "tosa-to-storage-types",
            "Replace the quantized types of TOSA operators and of functions by their storage integers.",
            Module(f"{PACKAGE}.storage").convert_to_storage_types,
            anchor="builtin.module",
        ),
        Pass(
            "tosa-simplify",
            "Fold constants, drop operators that do nothing, and move reshapes below elementwise operators.",
            Module(f"{PACKAGE}.simplify").simplify,
        ),
        Pass(
            "tosa-merge-reductions",
            "Lower each chain of reductions, with a widening rescale before it, to one linalg.generic.",
            Module(f"{PACKAGE}.merge_reductions").merge_reductions,
        ),
        Pass(
            "tosa-to-linalg",
            "Lower TOSA operators to linalg.generic, tensor and arith ops.",
            Module(f"{PACKAGE}.conversion").lower_tosa,
        ),
        Pass(
            "tosa-to-arith",
            "Lower tosa.const, and tosa.apply_scale if asked, to arith ops.",
            Module("qfuse.transforms.rescale.to_arith").lower_to_arith,
            anchor="any",
            options={
                "include-apply-rescale": Option(False, "Lower tosa.apply_scale."),
                "use-32-bit": Option(False, "Scale values of up to 32 bits without 64-bit arithmetic."),
            },
        ),
    ],
)
