"""The passes that take a program out of the tf dialect."""

from qfuse.transforms.legalize.tf.passes_gen import ConvertTfQuantTypes, QuantConvertTfQuantOpsToMhlo, XlaLegalizeTf

PASSES = (ConvertTfQuantTypes(), QuantConvertTfQuantOpsToMhlo(), XlaLegalizeTf(legalize_chlo=False))
