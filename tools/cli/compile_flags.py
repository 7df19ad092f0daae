"""The keywords of `qfuse.compile`, as flags that every command shares."""

from absl import flags

import qfuse

_KEYWORDS = (
    (flags.DEFINE_string, "entry", None, "The signature or function to run, where the model has several."),
    (flags.DEFINE_list, "outputs", None, "Names of inner tensors to give instead of the outputs, with commas between."),
)


def define(values: flags.FlagValues) -> None:
    for definer, name, default, help in _KEYWORDS:
        definer(name, default, help, flag_values=values)


def compile_model(path: str, values: flags.FlagValues) -> qfuse.Model:
    return qfuse.interpret(path, **{name: values[name].value for _, name, _, _ in _KEYWORDS if values[name].present})
