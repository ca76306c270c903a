"""Families of LLVM's opcodes that share a syntax."""

BINARY = frozenset(
    {"add", "sub", "mul", "udiv", "sdiv", "urem", "srem", "shl", "lshr", "ashr", "and", "or", "xor"}
    | {"fadd", "fsub", "fmul", "fdiv", "frem"}
)
CASTS = frozenset(
    {"trunc", "zext", "sext", "fptrunc", "fpext", "fptoui", "fptosi", "uitofp", "sitofp"}
    | {"ptrtoint", "ptrtoaddr", "inttoptr", "bitcast", "addrspacecast"}
)
# The model keeps a debug record in its block's body, as an instruction with no result.
DEBUG_RECORDS = frozenset(
    {"#dbg_value", "#dbg_declare", "#dbg_declare_value", "#dbg_assign", "#dbg_label"}
)
