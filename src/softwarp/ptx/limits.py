"""The sizes past which a module is refused. `docs/ptx.md` lists them."""

SOURCE_CHARACTERS = 64 << 20
BRACE_DEPTH = 200
EXPRESSION_DEPTH = 64
ARRAY_DIMENSIONS = 32
VARIABLE_BYTES = 1 << 40
INITIALIZED_BYTES = 256 << 20  # in a whole module
PARAMETER_BYTES = 64 << 10
ALIGNMENT = 1 << 24
NAMES_IN_RANGE = 1 << 16  # of labels or variables in a whole module; registers have no limit
