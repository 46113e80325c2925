"""How a field of a settings record appears on the command line and in the config file."""

from msgspec import Struct


class OptionMetadata(Struct, frozen=True):
    """The metadata in a field's `Annotated` type. The option is named after the field, unless `flags` is set."""

    help: str
    metavar: str | None = None
    flags: tuple[str, ...] = ()
    envvar: str | None = None
    group: str = ""
    """The heading under which `--help` lists the option."""
    in_config: bool = True
    """Whether a config file may set the option. False for options that a cloned repository must not control."""
